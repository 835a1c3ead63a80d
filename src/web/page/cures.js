// The changes that could have helped, each measured by a replay.

import { ask, report } from './ask.js';
import { h } from './dom.js';
import { number, percent, span } from './format.js';
import { bar, sentence } from './marks.js';
import { later, section } from './panel.js';
import { exists, here, link } from './route.js';
import { nonzero, table } from './table.js';
import { assumptions } from './what-if.js';

/** @import { Recommendation } from './answers.js' */
/** @typedef {{name?: string, label?: string, group?: string, user?: string}} Whose */

/** A longer log is replayed only when that is asked for. */
const SHORT = 20_000;
const TITLE = 'What would have cured it';

/**
 * @param {import('./scope.js').Scope} scope
 * @param {Whose} whose
 * @param {{since?: string, at?: string}} window
 */
export function cures(scope, whose, window) {
  const isQuick = scope.head.seq <= SHORT;
  if (!isQuick && !scope.params.fix && !report) {
    // The window's start is written into the address, so that it stays put as the log grows.
    const href = here({ fix: 'yes', since: scope.params.since ?? window.since });
    return section(
      TITLE,
      h(
        'p',
        '',
        h('a', { href }, 'Try the changes that could help'),
        '. Each is a replay of this window, which may take a while.',
      ),
    );
  }
  const content = later('Replaying the window under each change that could help', async () => {
    const {
      verdict,
      fixes,
      baseline,
      assumptions: assumed,
    } = await ask('fix', { ...whose, ...window }, !isQuick);
    /** @type {(Partial<Recommendation> & Pick<Recommendation, 'change' | 'outcome'>)[]} */
    const rows = baseline ? [{ change: 'unchanged', outcome: baseline }, ...fixes] : [];
    return [
      h('p', 'lead', sentence(verdict.join(' '))),
      rows.length > 1 &&
        table(
          rows,
          [
            [
              'Change',
              ({ change, variant }) =>
                h(
                  'span',
                  'wraps',
                  variant && exists('what-if')
                    ? link(change, 'what-if', '', paramsOf(variant))
                    : change,
                ),
            ],
            [
              '>Harm removed',
              ({ effect }) =>
                effect !== undefined &&
                (effect < 0 ? `worse by ${percent(-effect)}` : percent(effect)),
            ],
            ['*', ({ net_effect }) => net_effect !== undefined && bar([[net_effect, 'in-use']], 1)],
            ['>No grant for', (it) => span(it.outcome.longest_starvation_s)],
            ['>Mean wait', (it) => span(it.outcome.own.mean_wait_s)],
            ['>Granted', (it) => number(it.outcome.own.granted)],
            ['>Others’ mean wait', (it) => span(it.outcome.others.mean_wait_s)],
            ['>Others granted', (it) => number(it.outcome.others.granted)],
            [
              '>Preempted?',
              ({ outcome }) => nonzero(outcome.own.preempted + outcome.others.preempted),
            ],
            ['>Work lost?', (it) => it.outcome.lost_work],
          ],
          6,
        ),
      assumptions(assumed),
    ];
  });
  return section(TITLE, content);
}

/** @param {Recommendation['variant']} variant */
function paramsOf({ set, add_hosts }) {
  return {
    set: set.join('\n'),
    add: Object.entries(add_hosts)
      .map((pair) => pair.join('='))
      .join('\n'),
  };
}
