// Small things that stand within a line or a cell: tags, bars, and sentences with links.

import { h, styled } from './dom.js';
import { withCode } from './panel.js';
import { numbered } from './route.js';

/** @import { Child } from './dom.js' */

/**
 * A sample of a fill. Each has a texture as well as a colour.
 * @param {string} paint Its class.
 */
export function swatch(paint) {
  return h('i', `swatch paint ${paint}`);
}

/** @param {string | null} cause */
export function causeTag(cause) {
  return cause && h('span', 'tag', swatch(`cause-${cause}`), cause);
}

/**
 * Parts laid end to end. The figures stand beside it, so it is hidden from screen readers.
 * @param {[value: number, paint: string][]} parts
 * @param {number} whole
 * @param {number} [notch] A value to mark.
 */
export function bar(parts, whole, notch) {
  const share = (/** @type {number} */ value) => `${Math.min(100, (100 * value) / whole || 0)}%`;
  return h(
    'span',
    { class: 'bar', 'aria-hidden': 'true' },
    parts.map(
      ([value, paint]) => value > 0 && styled(h('i', `paint ${paint}`), { width: share(value) }),
    ),
    notch !== undefined && styled(h('b'), { left: share(notch) }),
  );
}

/**
 * @param {[name: Child, paint: string][]} items
 */
export function legend(items) {
  return h(
    'ul',
    'legend',
    items.map(([name, paint]) => h('li', '', swatch(paint), name)),
  );
}

/**
 * Headline figures. One with no value is left out.
 * @param {[name: string, value: Child][]} items
 */
export function figures(items) {
  const given = items.filter(([, value]) => value != null && value !== false && value !== '');
  return h(
    'dl',
    'figures',
    given.map(([name, value]) => h('div', '', h('dt', '', name), h('dd', '', value))),
  );
}

/**
 * A sentence in which the ids that its answer names are links. Others are left alone, since `g5`
 * may as well be a group.
 * @param {string} text
 * @param {Partial<Record<'demand' | 'grant' | 'round', (number | null | undefined)[]>>} ids
 */
export function sentence(text, ids = {}) {
  const views = /** @type {const} */ (['demand', 'grant', 'round']);
  return text
    .split(/(?<![\w.=-])([dgr]\d+)(?![\w-])(?=[^`]*(?:`[^`]*`[^`]*)*$)/)
    .flatMap((part, place) => {
      const [view, id] = [views.find((it) => it[0] === part[0]), Number(part.slice(1))];
      return place % 2 && view && id > 0 && ids[view]?.includes(id)
        ? [numbered(view, id)]
        : withCode(part);
    });
}
