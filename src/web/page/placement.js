// Why a unit went to its host: the funnel of filters, and what each weigher gave the leading hosts.

import { ask } from './ask.js';
import { h } from './dom.js';
import { lines } from './events.js';
import { number, resources, time } from './format.js';
import { bar, legend, sentence } from './marks.js';
import { later, section } from './panel.js';
import { named, numbered } from './route.js';
import { table } from './table.js';

/** @import { Explanation, Source, Verdict } from './answers.js' */

/** How many hosts are fetched of those that passed, and of those that were refused. */
const HOSTS = 8;
const SCORE = new Intl.NumberFormat('en', { maximumSignificantDigits: 4 });

/**
 * A grant, or the next unit of a demand.
 * @param {import('./scope.js').Scope} scope
 */
export function placement({ view, name, params }) {
  const subject = view === 'grant' ? `g${name}` : name;
  return later('Weighing the hosts again', async () => {
    const it = await ask('explain', {
      subject,
      limit: HOSTS,
      at: view === 'grant' ? null : params.at,
    });
    const whose = numbered('demand', it.demand) ?? 'warm stock';
    return [
      h(
        'section',
        'panel',
        h('h1', '', h('small', '', view === 'grant' ? 'grant' : 'hosts for'), ' ', subject),
        h(
          'p',
          'quiet',
          named('label', it.label),
          ` (${resources(it.resources)}) for `,
          whose,
          it.round && [', in ', numbered('round', it.round)],
          ` at ${time(it.at)}, under revision ${it.revision}`,
        ),
        h('p', 'lead', reason(it)),
      ),
      choice(it),
      it.grant && section('Events', lines({ grant: it.grant })),
    ];
  });
}

/**
 * The placement of one grant, for a view that is about something else.
 * @param {number} grant
 */
export function placementOf(grant) {
  return later('Weighing the hosts again', async () => {
    const it = await ask('explain', { subject: `g${grant}`, limit: HOSTS });
    return [
      section(['Why ', numbered('grant', grant), ` went to ${it.winner}`], h('p', '', reason(it))),
      choice(it),
    ];
  });
}

/** @param {Explanation} it */
function reason(it) {
  const values = it.hosts.flatMap(({ refused }) => refused.map((each) => each.exclusion?.value));
  const holders = values.filter((value) => typeof value === 'number');
  return [
    sentence(it.reason, { grant: it.other_grants, demand: holders, round: [it.round] }),
    it.agrees === false && h('strong', '', ' Where the tables differ, the record stands.'),
  ];
}

/** @param {Explanation} it */
function choice(it) {
  const refusals = it.hosts.flatMap(({ host, refused }) =>
    refused.map((each, place) => ({ ...each, host: place ? '' : host })),
  );
  return [
    h('div', 'pair', funnel(it), ranking(it)),
    weighers(it),
    refusals.length > 0 &&
      section(
        'The hosts that came nearest to passing',
        table(refusals, [
          ['Host', (row) => row.host],
          ['Refused by', (row) => row.rule],
          ['Wanted', (row) => h('span', 'wraps', row.wanted)],
          ['*Had', (row) => row.had],
        ]),
      ),
  ];
}

/** @param {Explanation} it */
function funnel({ filters, host_count, passed }) {
  if (host_count === 1 && passed === 1) return null;
  const removing = filters.filter((it) => it.removed > 0).sort((a, b) => b.removed - a.removed);
  const idle = filters.filter((it) => it.removed === 0).map((it) => it.name);
  const rows = [
    { name: 'all hosts', removed: 0, alone: 0, left: host_count },
    ...removing.map((it) => ({ ...it, left: host_count - it.removed })),
    { name: 'passed every filter', removed: 0, alone: 0, left: passed },
  ];
  return section(
    'Filters',
    table(
      rows,
      [
        ['Filter', (it) => (it.removed ? it.name : h('strong', '', it.name))],
        [
          '*',
          (it) =>
            bar(
              [
                [it.left, 'in-use'],
                [it.removed, 'wanted'],
              ],
              host_count,
            ),
        ],
        ['>Pass', (it) => number(it.left)],
        ['>Refused?', (it) => it.removed > 0 && number(it.removed)],
        ['>By it alone?', (it) => it.alone > 0 && number(it.alone)],
      ],
      40,
    ),
    h(
      'p',
      'note',
      'Each filter is put to every host, so no count depends on their order.',
      idle.length > 0 && ` Refused none: ${idle.join(', ')}.`,
    ),
  );
}

/** @param {Explanation} it */
function scored({ hosts, weighers: all }) {
  const leading = hosts.filter((it) => it.parts.length > 0);
  const telling = all
    .map((it, index) => ({ ...it, index }))
    .filter(({ index }) => leading.some((it) => it.parts[index].score !== 0));
  return { leading, telling };
}

/** @param {Explanation} it */
function ranking(it) {
  const { leading, telling } = scored(it);
  if (telling.length === 0) return null;
  const paint = (/** @type {number} */ place) => `band-${place % 7}`;
  const side = (/** @type {Verdict} */ host, /** @type {number} */ sign) =>
    telling.map(
      ({ index }, place) =>
        /** @type {[number, string]} */ ([
          Math.max(0, sign * host.parts[index].score),
          paint(place),
        ]),
    );
  const [gain, loss] = [1, -1].map((sign) =>
    Math.max(...leading.map((host) => side(host, sign).reduce((sum, [part]) => sum + part, 0))),
  );
  const bars = (/** @type {Verdict} */ host) => {
    const gap = loss - side(host, -1).reduce((sum, [part]) => sum + part, 0);
    return bar(
      [[gap, 'blank'], ...side(host, -1), ...side(host, 1)],
      gain + loss,
      loss > 0 ? loss : undefined,
    );
  };
  return section(
    it.passed > leading.length ? `The leading hosts, of ${number(it.passed)}` : 'The leading hosts',
    legend(telling.map(({ name }, place) => [name, paint(place)])),
    table(leading, [
      ['>#', (host) => host.rank],
      ['Host', (host) => (host.host === it.winner ? h('strong', '', host.host) : host.host)],
      ['*', bars],
      ['>Score', (host) => SCORE.format(host.score ?? 0)],
    ]),
    loss > 0 && h('p', 'note', 'Parts to the left of the line lower the score.'),
  );
}

/** @param {Explanation} it */
function weighers(it) {
  const { leading, telling } = scored(it);
  if (telling.length === 0) return null;
  const source = (/** @type {Source} */ { file, revision }) =>
    file ? `${file}, revision ${revision}` : 'default';
  /** @type {[string, (row: (typeof telling)[number]) => import('./dom.js').Child][]} */
  const hosts = leading.slice(0, 4).map(({ host, parts }) => [
    `>${host} `,
    ({ index }) => {
      const { raw, normalised, multiplier, score } = parts[index];
      return h(
        'span',
        {
          title: `measured ${raw}, normalised to ${SCORE.format(normalised)}, times ${multiplier}`,
        },
        SCORE.format(score),
      );
    },
  ]);
  return section(
    'What each weigher gave',
    table(
      telling,
      [
        [
          'Weigher',
          ({ name }) => (name === it.decided_by ? h('strong', '', name, ' (decided)') : name),
        ],
        ['>Multiplier', (row) => SCORE.format(row.multiplier)],
        ...hosts,
        ['>Flips at?', (row) => row.flips_at !== null && SCORE.format(row.flips_at)],
        ['Set by', (row) => source(row.source)],
        ['*Measures', (row) => row.measures],
      ],
      40,
    ),
  );
}
