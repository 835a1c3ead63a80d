// The state at one moment: resources, labels, reservations, demands and grants.

import { ask } from './ask.js';
import { h } from './dom.js';
import { count, number, quantity, resources, span, time } from './format.js';
import { bar, causeTag } from './marks.js';
import { empty, later, section } from './panel.js';
import { named, numbered } from './route.js';
import { when } from './scope.js';
import { nonzero, table } from './table.js';

/** @import { LabelRow, Overview } from './answers.js' */
/** @import { Scope } from './scope.js' */

/** The most demands, and the most grants, that are fetched. */
const LISTED = 200;

/** @param {Scope} scope */
export function pool(scope) {
  const { then } = scope;
  const hosts = Object.entries(then.hosts);
  const facts = [
    count(
      hosts.reduce((sum, [, many]) => sum + many, 0),
      'host',
    ),
    ...hosts.filter(([state]) => state !== 'up').map(([state, many]) => `${number(many)} ${state}`),
    ...(then.mode === 'observed' ? [] : [`order ${then.order}`]),
  ];
  const busy = then.labels.filter(
    (it) =>
      it.oldest_wait_s !== null || it.in_use + it.ready + it.held + it.building + it.ending > 0,
  );
  return section(
    `The pool ${when(scope)}`,
    h(
      'p',
      'quiet',
      facts.join(', '),
      then.round > 0 && [', after ', numbered('round', then.round)],
    ),
    then.resources.length > 0 && resourceTable(then),
    busy.length > 0 ? labelTable(busy) : empty('Nothing is granted and nothing waits.'),
    then.reservations.length > 0 &&
      table(
        then.reservations,
        [
          ['Reserved for', (it) => numbered('demand', it.demand)],
          ['Label', (it) => named('label', it.label)],
          [
            'Where',
            (it) =>
              it.hosts.length > 2
                ? count(it.hosts.length, 'host')
                : it.hosts.join(', ') || 'under its quota',
          ],
          [
            '*Start',
            (it) => {
              if (it.start_by) return `by ${time(it.start_by)}`;
              return it.estimated_start ? `about ${time(it.estimated_start)}` : 'unknown';
            },
          ],
        ],
        5,
      ),
  );
}

/** @param {Overview} overview */
function resourceTable(overview) {
  return table(
    overview.resources,
    [
      ['Resource', (it) => it.name],
      [
        '*',
        (it) =>
          !it.unlimited_hosts &&
          bar(
            [
              [it.in_use, 'in-use'],
              [it.warm, 'warm'],
              [it.held, 'cause-held'],
            ],
            it.capacity,
          ),
      ],
      ['>In use', (it) => quantity(it.name, it.in_use)],
      ['>Warm?', (it) => it.warm > 0 && quantity(it.name, it.warm)],
      ['>Held?', (it) => it.held > 0 && quantity(it.name, it.held)],
      ['>Free', (it) => (it.unlimited_hosts ? 'unlimited' : quantity(it.name, it.free))],
      ['>Capacity', (it) => (it.unlimited_hosts ? 'unlimited' : quantity(it.name, it.capacity))],
    ],
    6,
  );
}

/**
 * Those that have waited longest come first.
 * @param {LabelRow[]} labels
 */
export function labelTable(labels) {
  const most = labels.reduce((most, it) => Math.max(most, it.in_use + it.waiting), 0);
  return table(
    [...labels].sort((a, b) => (b.oldest_wait_s ?? -1) - (a.oldest_wait_s ?? -1)),
    [
      ['Label', (it) => named('label', it.name)],
      [
        '*',
        (it) =>
          bar(
            [
              [it.in_use, 'in-use'],
              [it.waiting, 'wanted'],
            ],
            most,
          ),
      ],
      ['>In use', (it) => number(it.in_use)],
      ['>Ready?', (it) => (it.min_ready ? `${it.ready} of ${it.min_ready}` : nonzero(it.ready))],
      ['>Held?', (it) => nonzero(it.held)],
      ['>Building?', (it) => nonzero(it.building)],
      ['>Ending?', (it) => nonzero(it.ending)],
      ['>Waiting', (it) => number(it.waiting)],
      ['>Oldest?', (it) => it.oldest_wait_s !== null && span(it.oldest_wait_s)],
      ['Cause?', (it) => causeTag(it.cause)],
    ],
    8,
  );
}

/**
 * What a label, group or user waits for and has.
 * @param {Scope} scope
 * @param {{label?: string, group?: string, user?: string}} whose
 */
export function work(scope, whose) {
  const query = { ...whose, at: scope.params.at, limit: LISTED };
  const cut = (/** @type {unknown[]} */ rows) =>
    rows.length === LISTED && h('p', 'note', `Only the oldest ${LISTED} are listed.`);
  const demands = later('Listing', async () => {
    const rows = await ask('demands', { ...query, state: 'waiting' });
    if (rows.length === 0) return empty('No demand waits.');
    return [
      table(
        rows,
        [
          ['Demand', (it) => numbered('demand', it.id)],
          ['Label?', (it) => !whose.label && named('label', it.label)],
          ['Group?', (it) => named('group', it.group_name)],
          ['User?', (it) => named('user', it.user)],
          ['>Units', (it) => number(it.waiting)],
          ['>Waited', (it) => span(it.waited_s)],
          ['Cause', (it) => causeTag(it.cause)],
        ],
        6,
      ),
      cut(rows),
    ];
  });
  const grants = later('Listing', async () => {
    const rows = await ask('grants', query);
    if (rows.length === 0) return empty('It has no grant.');
    return [
      table(
        rows,
        [
          ['Grant', (it) => numbered('grant', it.id)],
          ['Label?', (it) => !whose.label && named('label', it.label)],
          ['Host', (it) => it.host],
          ['Takes', (it) => resources(it.resources)],
          ['State', (it) => it.state],
          ['>Age', (it) => span(it.age_s)],
          ['Reason?', (it) => it.reason],
        ],
        6,
      ),
      cut(rows),
    ];
  });
  return h(
    'div',
    'pair',
    section(`Waiting ${when(scope)}`, demands),
    section(`Granted ${when(scope)}`, grants),
  );
}
