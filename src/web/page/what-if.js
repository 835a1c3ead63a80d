// The same demands under another config, beside what happened.

import { Failure, ask } from './ask.js';
import { form, h } from './dom.js';
import { groupName, number, percent, span, time } from './format.js';
import { bar, legend } from './marks.js';
import { later, section, withCode } from './panel.js';
import { go, here, named } from './route.js';
import { table } from './table.js';

/** @import { Comparison, Measures, Run, Waits } from './answers.js' */
/** @import { Child } from './dom.js' */

const EXAMPLES = [
  'policy.order=fifo,fair,fair-share',
  'policy.backfill=false',
  'policy.preempt=true',
  'policy.ageing=1h',
];

/** @type {[string, (waits: Waits) => number][]} Lower is better in each. */
const WAITS = [
  ['Mean wait', (it) => it.mean_wait_s],
  ['Median wait', (it) => it.p50_wait_s],
  ['95th percentile', (it) => it.p95_wait_s],
  ['Longest wait', (it) => it.longest_wait_s],
  ['Longest with no grant', (it) => it.longest_starvation_s],
];

/** @param {import('./scope.js').Scope} scope */
export function whatIf({ params, window }) {
  const box = (/** @type {'set' | 'add'} */ name, /** @type {string} */ placeholder) =>
    h('textarea', { id: name, rows: 2, placeholder, spellcheck: 'false' }, params[name]);
  const [set, add] = [
    box('set', 'policy.order=fair\nlabels[big].weight=2'),
    box('add', 'node-1=10'),
  ];
  const submit = () => go(here({ set: set.value.trim(), add: add.value.trim() }));
  const editor = form(
    'stack',
    submit,
    h(
      'div',
      'console',
      h(
        'label',
        'stack',
        h(
          'span',
          'quiet',
          withCode('Settings, one a line, as `--set` takes them. `a,b` tries both.'),
        ),
        set,
      ),
      h(
        'label',
        'stack',
        h('span', 'quiet', withCode('More hosts like one there is, as `HOST=COUNT`')),
        add,
      ),
    ),
    h(
      'div',
      'row',
      h('button', 'primary', 'Replay'),
      h('span', 'quiet', 'or try'),
      EXAMPLES.map((it) => h('a', { href: here({ set: it, add: null }) }, it)),
    ),
  );
  editor.addEventListener(
    'keydown',
    (event) => event.key === 'Enter' && (event.ctrlKey || event.metaKey) && submit(),
  );

  const result = async () => {
    const variant = {
      set: linesOf(params.set),
      add_hosts: Object.fromEntries(linesOf(params.add).map(hostsOf)),
    };
    return comparison(await ask('what-if', { ...window, variant }, true));
  };
  return [
    h(
      'section',
      'panel',
      h('h1', '', 'What if'),
      h(
        'p',
        'quiet',
        'The same demands, decided again under another config. The store is not changed.',
      ),
      editor,
    ),
    Boolean(params.set ?? params.add) && later('Replaying', result),
  ];
}

/** @param {string[]} sentences */
export function assumptions(sentences) {
  const items = sentences.map((it) => h('li', '', withCode(it)));
  return (
    items.length > 0 &&
    h('details', 'note', h('summary', '', 'What had to be assumed'), h('ul', 'points', items))
  );
}

/** @param {string} [text] */
function linesOf(text = '') {
  return text
    .split('\n')
    .map((line) => line.trim())
    .filter((line) => line);
}

/** @param {string} line */
function hostsOf(line) {
  const [, host, many] = /^(.+?)\s*=\s*(\d+)$/.exec(line) ?? [];
  if (!host)
    throw new Failure({
      code: 'bad-input',
      message: `“${line}” is not HOST=COUNT`,
      hint: 'for example `node-1=10`',
    });
  return [host, Number(many)];
}

/** @param {Comparison} it */
function comparison({ recorded, baseline, runs, assumptions: assumed }) {
  // Another scheduler's history is compared with fairlog's nearest policy, so that only the change differs.
  const before = baseline?.measures ?? recorded;
  const sides = [
    { name: 'Recorded', measures: recorded, isChange: false },
    ...(baseline
      ? [{ name: `Nearest policy (${baseline.changes})`, measures: before, isChange: false }]
      : []),
    ...runs.map((run) => ({
      name: run.changes.join(', '),
      measures: run.measures,
      isChange: true,
    })),
  ];
  /** @type {(readonly [string, (measures: Measures) => number, (value: number) => string])[]} */
  const rows = [
    ...WAITS.map(
      ([name, read]) =>
        /** @type {const} */ ([name, (/** @type {Measures} */ it) => read(it.all), span]),
    ),
    ['Granted', (it) => it.all.granted + it.all.stocked, number],
    ['Still waiting', (it) => it.all.waiting, number],
    ['Rejected', (it) => it.all.rejected, number],
    ['Preempted', (it) => it.all.preempted, number],
    ['Hosts in use', (it) => it.hosts_in_use, number],
    ...Object.keys(recorded.resources).flatMap((name) =>
      /** @type {const} */ (['used', 'stranded']).map(
        (part) =>
          /** @type {const} */ ([
            `${name} ${part}`,
            (/** @type {Measures} */ it) => it.resources[name]?.[part] ?? 0,
            percent,
          ]),
      ),
    ),
  ];
  /** @type {[string, (row: (typeof rows)[number]) => Child][]} */
  const columns = sides.map(({ name, measures, isChange }) => [
    `>${name} `,
    ([, read, format]) =>
      isChange && format === span ? changed(read(before), read(measures)) : format(read(measures)),
  ]);
  const shown = rows.filter(
    ([, read], place) => place < WAITS.length || sides.some((it) => read(it.measures) > 0),
  );
  return [
    runs.map((run) => [breakdown('label', before, run), breakdown('group', before, run)]),
    section(
      'The whole pool',
      table(shown, [['Figure', ([name]) => name], ...columns, ['*', () => null]], 40),
      h(
        'p',
        'note',
        `${time(recorded.since)} to ${time(recorded.until)} UTC. Stranded room stood free while some demand waited.`,
      ),
      assumptions(assumed),
    ),
  ];
}

/**
 * Those whose longest wait moved the most come first.
 * @param {'label' | 'group'} by
 * @param {Measures} before
 * @param {Run} run
 */
function breakdown(by, before, run) {
  const after = new Map(Object.entries(run.measures[`${by}s`]));
  const pairs = Object.entries(before[`${by}s`]).flatMap(([name, old]) => {
    const now = after.get(name);
    return now ? [{ name, old, now }] : [];
  });
  if (pairs.length < (by === 'group' ? 2 : 1)) return null;
  const worst = (/** @type {Waits} */ it) => Math.max(it.longest_wait_s, it.longest_starvation_s);
  pairs.sort(
    (a, b) => Math.abs(worst(b.now) - worst(b.old)) - Math.abs(worst(a.now) - worst(a.old)),
  );
  const whole = pairs.reduce((most, it) => Math.max(most, worst(it.old), worst(it.now)), 0);
  /** @type {[string, (pair: (typeof pairs)[number]) => Child][]} */
  const waits = WAITS.filter(([name]) => /Mean|Longest/.test(name)).map(([name, read]) => [
    `>${name}`,
    ({ old, now }) => [h('span', 'quiet', span(read(old)), ' → '), changed(read(old), read(now))],
  ]);
  return section(
    [`By ${by}, with `, h('code', '', run.changes.join(', '))],
    run.within_error &&
      h(
        'p',
        'bad',
        'The replay misses the recorded history by more than this change moves it, so do not rely on the difference.',
      ),
    legend([
      ['longest wait before', 'before'],
      ['after', 'in-use'],
    ]),
    table(
      pairs,
      [
        [by === 'label' ? 'Label' : 'Group', (it) => named(by, it.name) ?? groupName(it.name)],
        [
          '*',
          (it) =>
            h(
              'span',
              'bars',
              bar([[worst(it.old), 'before']], whole),
              bar([[worst(it.now), 'in-use']], whole),
            ),
        ],
        ...waits,
        [
          '>Granted',
          ({ old, now }) => [
            h('span', 'quiet', number(old.granted + old.stocked), ' → '),
            number(now.granted + now.stocked),
          ],
        ],
      ],
      8,
    ),
  );
}

/**
 * A wait after the change, with an arrow where it moved by a twentieth or more.
 * @param {number} old
 * @param {number} now
 */
function changed(old, now) {
  if (Math.abs(now - old) <= 0.05 * old) return span(now);
  const [kind, arrow, word] = now < old ? ['good', '▼', 'shorter'] : ['bad', '▲', 'longer'];
  return h('strong', kind, span(now), ' ', h('small', { role: 'img', 'aria-label': word }, arrow));
}
