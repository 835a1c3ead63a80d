// A label, group, user or demand: why it waited, who got the room, and what would have cured it.

import { ask } from './ask.js';
import { cures } from './cures.js';
import { h } from './dom.js';
import { lines } from './events.js';
import { number, percent, resources, span, time } from './format.js';
import { tree } from './groups.js';
import { bar, causeTag, figures, sentence } from './marks.js';
import { later, section } from './panel.js';
import { plot } from './plot.js';
import { work } from './pool.js';
import { href, link, named, numbered } from './route.js';
import { windowFor } from './scope.js';
import { table } from './table.js';
import { usage } from './usage.js';

/** @import { Diagnosis, Outlook } from './answers.js' */
/** @import { Params } from './route.js' */
/** @import { Scope } from './scope.js' */

/** @param {Scope} scope */
export function subject(scope) {
  const { view, name, params } = scope;
  const whose =
    view === 'demand'
      ? { name: `d${name}` }
      : view === 'why'
        ? { name }
        : { group: params.group, [view]: name };
  const window = windowFor(scope, whose);
  // These are asked for now, so that they need not wait for the diagnosis.
  const stackedGroup = view === 'group' ? name : view === 'label' && params.group;
  const wide = stackedGroup
    ? usage(scope, 'group', stackedGroup)
    : view === 'label' && usage(scope, 'label', name);
  return later('Working out why', async () => {
    const why = await ask('why', { ...whose, ...window });
    const { label, group, user, demand } = why.subject;
    const points = why.findings.map((it) => h('li', '', linked(why, it)));
    const findings = points.length > 0 && section('Findings', h('ul', 'points', points));
    const room = [rivals(why), why.scene && renderHolders(why.scene)].filter((it) => it);
    return [
      h('section', 'panel', heading(why), verdict(why)),
      why.waited_s > 0 && [
        waiting(scope, why),
        findings,
        cures(scope, whose, window),
        h('div', 'pair', passes(why, whose), room.length > 0 && h('div', 'view', room)),
      ],
      why.waited_s === 0 && findings,

      group && !label && tree(scope, group),
      wide,
      demand ? section('Events', lines({ demand })) : work(scope, { label, group, user }),
    ];
  });
}

/** @param {Diagnosis} why */
function heading({ subject: { label, group, user, demand }, demand: outlook }) {
  const [kind, name] = demand
    ? ['demand', `d${demand}`]
    : label
      ? ['label', label]
      : group
        ? ['group', group]
        : ['user', user];
  const rest = label &&
    group && [' in group ', named('group', group), ' · ', link('all groups', 'label', label)];
  return [
    h('h1', '', h('small', '', kind), ' ', h('span', 'name', name), rest && h('small', '', rest)),
    outlook && asked(outlook),
  ];
}

/** @param {Outlook} outlook */
function asked({ asked: { asks, group, user, priority, limit, foreign } }) {
  const units = asks.map((it, place) => [
    place > 0 && ', ',
    `${number(it.count)} `,
    named('label', it.label),
    it.resources && ` (${resources(it.resources)})`,
  ]);
  return h(
    'p',
    'quiet',
    'Asked for ',
    units,
    user && [', user ', named('user', user)],
    group && [', group ', named('group', group)],
    priority ? `, priority ${priority}` : null,
    limit ? `, limit ${span(limit)}` : null,
    foreign?.id && `, job ${foreign.id}`,
  );
}

/** @param {Diagnosis} why */
function verdict(why) {
  const outlook = why.demand;
  return [
    h('p', 'verdict', linked(why, why.verdict[0])),
    why.verdict.length > 1 &&
      h(
        'p',
        'lead',
        why.verdict.slice(1).map((it) => h('span', '', linked(why, it))),
      ),
    figures([
      ['Main cause', causeTag(why.cause)],
      ['Longest wait', span(why.longest_wait_s)],
      ['Passed over', number(why.passed_over)],
      ['Granted', number(why.granted)],
      ['Preempted', why.preempted > 0 && number(why.preempted)],
      ['Rejected', why.rejected > 0 && number(why.rejected)],
      [
        'Place in queue',
        outlook?.place && `${number(outlook.place)} of ${number(outlook.queue_length)}`,
      ],
      ['Estimated start', outlook?.estimated_start && time(outlook.estimated_start)],
      ['Hosts', outlook && link('each verdict', 'explain', `d${why.subject.demand}`)],
    ]),
  ];
}

/**
 * @param {Diagnosis} why
 * @param {string} text
 */
function linked(why, text) {
  const { passes, scene, onset, longest_starvation, longest_wait, waiting } = why;
  return sentence(text, {
    round: [
      ...passes.map((it) => it.round),
      scene?.round,
      onset?.revision.round,
      longest_starvation?.round,
    ],
    demand: [
      longest_wait?.demand,
      scene?.demand,
      scene?.obstacle.demand,
      ...why.preemptors.map((it) => it.demand),
      ...waiting.map((it) => it.first),
    ].filter((id) => id !== why.subject.demand),
    grant: scene?.holds.map((it) => it.grant),
  });
}

/**
 * @param {Scope} scope
 * @param {Diagnosis} why
 */
function waiting(scope, why) {
  const { since, until, timeline } = why;
  const flags = why.revisions.map((it) => ({
    at: it.at,
    text: `revision ${it.revision}: ${it.summary}`,
    moment: it.at,
  }));
  const shared = {
    since,
    until,
    flags,
    cursor: scope.params.at && scope.then.at,
    top: 1,
    low: true,
    // A demand's page has no window or moment of its own.
    address: why.subject.demand ? (/** @type {Params} */ it) => href('', '', it) : undefined,
  };
  const shares = why.causes.filter((it) => it.seconds > 0);
  const byCause = shares.map(({ cause }) => ({
    name: cause,
    paint: `cause-${cause}`,
    values: timeline.map(
      (it) =>
        (1000 * (it.waited_s[cause] ?? 0)) / (Date.parse(it.until) - Date.parse(it.since) || 1),
    ),
  }));
  const turns = [
    { name: 'granted', paint: 'in-use', values: timeline.map((it) => it.granted) },
    { name: 'passed over', paint: 'cause-turn', values: timeline.map((it) => it.passed_over) },
  ];
  return section(
    'Waiting, by cause',
    timeline.length > 0 && [
      plot({ ...shared, title: 'time spent waiting', series: byCause, format: percent }),
      why.granted + why.passed_over > 0 &&
        plot({ ...shared, title: 'room that it could use', series: turns, format: number, top: 2 }),
    ],
    table(shares, [
      ['Cause', (it) => causeTag(it.cause)],
      ['>Time', (it) => span(it.seconds)],
      ['>Share', (it) => percent(it.seconds / why.waited_s)],
      ['*Meaning', (it) => it.meaning],
    ]),
    h('p', 'note', `${time(since)} to ${time(until)} UTC.`),
  );
}

/** @param {Diagnosis} why */
function rivals({ rivals: all, passed_over }) {
  if (all.length === 0) return null;
  const rows = table(
    all,
    [
      ['Label', (it) => named('label', it.label)],
      ['Group?', (it) => named('group', it.group)],
      ['User?', (it) => named('user', it.user)],
      ['*', (it) => bar([[it.grants, 'in-use']], passed_over)],
      ['>Times', (it) => number(it.grants)],
    ],
    5,
  );
  return section('Who got the room instead', rows);
}

/**
 * @param {Diagnosis} why
 * @param {import('./cures.js').Whose} whose
 */
function passes({ passes: all, rivals: others }, whose) {
  if (all.length === 0) return null;
  const rows = table(
    all,
    [
      ['Round', (it) => numbered('round', it.round, { ...whose, name: null, for: whose.name })],
      ['When', (it) => time(it.at)],
      [
        '*Went to',
        (it) => [
          numbered('grant', it.grant),
          ' ',
          named('label', it.label),
          it.grants > 1 && ` and ${it.grants - 1} more`,
        ],
      ],
      ['Group?', (it) => named('group', it.group)],
      ['Cause', (it) => causeTag(it.cause)],
    ],
    // About as tall as the panels beside it.
    4 + 2 * Math.min(others.length, 5),
  );
  return section('The last rounds that passed it over', rows);
}

/** @param {import('./answers.js').Scene} scene */
function renderHolders(scene) {
  if (scene.holders.length === 0) return null;
  const hasDuration = scene.waited_s > 0;
  return section(
    'Who held the capacity',
    h('p', 'quiet', describeFreeCapacity(scene)),
    table(
      scene.holders,
      [
        ['Label', (it) => named('label', it.label)],
        ['Group?', (it) => named('group', it.group)],
        ['User?', (it) => named('user', it.user)],
        ['*', (it) => bar([[it.share, 'in-use']], 1)],
        ['>Share', (it) => percent(it.share)],
        ['>For?', (it) => hasDuration && span(it.duration_s)],
        ['>Grants', (it) => number(it.grants)],
        ['>Held?', (it) => it.held > 0 && number(it.held)],
        ['Took', (it) => resources(it.resource_stats.mean)],
      ],
      5,
    ),
    h(
      'p',
      'note',
      hasDuration
        ? `Share is a mean over the ${span(scene.waited_s)} that it waited for ${scene.label}. Grants and amounts are means over the time held.`
        : ['As of ', numbered('round', scene.round), '.'],
    ),
  );
}

/** @param {import('./answers.js').Scene} scene */
function describeFreeCapacity({ cause_s, exhausted_s, requested_stats, free_stats }) {
  const free = Object.values(free_stats.max).some((amount) => amount > 0)
    ? resources(free_stats.mean)
    : 'nothing';
  const amounts = `it needed ${resources(requested_stats.mean)}, and ${free} was free on the hosts that could serve it.`;
  if (cause_s === 0) return `Then ${amounts}`;
  const exhausted =
    exhausted_s > 0 && exhausted_s < cause_s ? ` Nothing was free for ${span(exhausted_s)}.` : '';
  return `On average over the ${span(cause_s)} with the main cause, ${amounts}${exhausted}`;
}
