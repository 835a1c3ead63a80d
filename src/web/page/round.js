// A round: what it decided, and what it left waiting.

import { ask } from './ask.js';
import { cures } from './cures.js';
import { h } from './dom.js';
import { lines } from './events.js';
import { count, time } from './format.js';
import { empty, later, section } from './panel.js';
import { placementOf } from './placement.js';
import { labelTable } from './pool.js';
import { exists, link, numbered } from './route.js';
import { windowFor } from './scope.js';

/** @param {import('./scope.js').Scope} scope */
export function round(scope) {
  const [id, at] = [Number(scope.name), `r${scope.name}`];
  const { label, group, user, for: name } = scope.params;
  const carried = { label, group, user, for: name };
  const whom = label
    ? link(label, 'label', label, { group })
    : group
      ? link(group, 'group', group)
      : link(user ?? name, 'why', user ?? name);
  const isFollowed = Boolean(label ?? group ?? user ?? name);
  const neighbour = (/** @type {number} */ other) =>
    other <= scope.head.round && exists('round', other) && numbered('round', other, carried);

  return later('Reading the round', async () => {
    const [after, events] = await Promise.all([
      ask('status', { at }),
      ask('lines', { round: id, limit: 100 }),
    ]);
    const waiting = after.labels.filter((it) => it.oldest_wait_s !== null);
    const granted = events.find((it) => it.kind === 'granted')?.grant;
    const hosts = Object.values(after.hosts).reduce((sum, many) => sum + many, 0);
    return [
      h(
        'section',
        'panel',
        h('h1', '', h('small', '', 'round'), ' ', at),
        h(
          'p',
          'quiet',
          `At ${time(after.at)}, with ${count(hosts, 'host')}, under revision ${after.revision}`,
          after.mode !== 'observed' && ` and order ${after.order}`,
        ),
        h(
          'nav',
          { class: 'row', 'aria-label': 'Nearby' },
          neighbour(id - 1) && h('span', '', '‹ ', neighbour(id - 1)),
          neighbour(id + 1) && h('span', '', neighbour(id + 1), ' ›'),
          exists('', '', { at }) && link('The pool after it', '', '', { at }),
          isFollowed && h('span', '', 'Back to ', whom),
        ),
      ),
      section('What it decided', lines({ round: id })),
      section('What it left waiting', waiting.length > 0 ? labelTable(waiting) : empty('Nothing.')),
      isFollowed && cures(scope, { label, group, user, name }, windowFor(scope, { name })),
      granted && placementOf(granted),
    ];
  });
}
