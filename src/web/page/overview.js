// The first view: what is starving, how the pool was used, and what changed.

import { ask } from './ask.js';
import { h } from './dom.js';
import { number, span, time } from './format.js';
import { bar, causeTag, sentence } from './marks.js';
import { empty, later, section } from './panel.js';
import { pool } from './pool.js';
import { link, named } from './route.js';
import { table } from './table.js';
import { usage } from './usage.js';

/** @import { Scope } from './scope.js' */

/** @param {Scope} scope */
export function overview(scope) {
  // One label, as most imported histories have, would make one band.
  const isOneLabel = scope.head.labels.length === 1 && scope.head.mode !== 'live';
  const by = isOneLabel ? 'group' : 'label';
  return [starving(scope), usage(scope, by), h('div', 'pair', pool(scope), changes(scope, by))];
}

/** @param {Scope} scope */
function starving(scope) {
  const content = later('Looking for what waited', async () => {
    const { verdict, queues } = await ask('starving', scope.window);
    const isUnused =
      scope.head.round <= 1 &&
      scope.head.labels.every((it) => it.in_use + it.ready + it.building === 0);
    const first = scope.head.labels.length
      ? 'Ask for something with `fairlog demand LABEL`'
      : 'Record hosts and labels with `fairlog apply pool.yaml`';
    return [
      h('h1', 'verdict', sentence(verdict[0])),
      verdict.length > 1 && h('p', 'lead', sentence(verdict.slice(1).join(' '))),
      queues.length === 0 &&
        isUnused &&
        scope.head.mode === 'live' &&
        empty(
          `${first} and it will show here. For a store with a story in it, run \`fairlog demo\`.`,
        ),
      queues.length > 0 &&
        table(
          queues,
          [
            ['Label', (it) => link(it.label, 'label', it.label, { group: it.group })],
            ['Group?', (it) => named('group', it.group)],
            ['>Longest wait', (it) => span(it.longest_wait_s)],
            [
              '*',
              (it) => bar([[it.longest_wait_s, `cause-${it.cause}`]], queues[0].longest_wait_s),
            ],
            ['Main cause', (it) => causeTag(it.cause)],
            [
              '>No grant for?',
              ({ longest_starvation: it }) =>
                it && span((Date.parse(it.until) - Date.parse(it.since)) / 1000),
            ],
            ['>Granted', (it) => number(it.granted)],
            [
              'Still waits?',
              (it) => it.oldest_wait_s !== null && `${span(it.oldest_wait_s)}, ${it.cause_now}`,
            ],
          ],
          6,
        ),
    ];
  });
  return h('section', 'panel', content);
}

/**
 * @param {Scope} scope
 * @param {string} usual What the chart is stacked by, so that its answer serves here too.
 */
function changes(scope, usual) {
  const content = later('Listing', async () => {
    const { by = usual, resource } = scope.params;
    const { marks } = await ask('timeline', { ...scope.window, by, resource });
    if (marks.length === 0) return empty('The config did not change in this window.');
    return table(
      [...marks].reverse(),
      [
        ['When', (it) => link(time(it.at), '', '', { at: `e${it.seq}` })],
        ['Who', (it) => it.actor],
        ['*What', (it) => it.text],
      ],
      8,
    );
  });
  return section('Config changes', content);
}
