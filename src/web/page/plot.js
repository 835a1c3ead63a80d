// A stacked chart over time. It is made of clipped boxes placed in percentages, so it needs no
// measuring and its textures do not stretch.

import { levels, ticks } from './axis.js';
import { report } from './ask.js';
import { h, styled } from './dom.js';
import { legend } from './marks.js';
import { probe } from './probe.js';
import { here } from './route.js';

/** @import { Child } from './dom.js' */
/** @typedef {{name: string, link?: Child, paint: string, values: number[]}} Series */
/** @typedef {{at: string, text: string, moment: string}} Flag A config change, and its `at`. */
/**
 * @typedef {object} Plot
 * @property {string} title
 * @property {string} since
 * @property {string} until
 * @property {Series[]} series Bottom first. Each has a value for every column.
 * @property {(value: number) => string} format
 * @property {Flag[]} flags
 * @property {string} [cursor] The moment that was picked.
 * @property {number[]} [capacity] Drawn as a line.
 * @property {number} [top] The least height of the scale.
 * @property {boolean} [binary] Whether the values are bytes.
 * @property {typeof here} [address] Where a moment or a window leads, if not to this view.
 * @property {boolean} [low] Whether to draw it half as high.
 */

/** @param {Plot} spec */
export function plot(spec) {
  const [since, until] = [Date.parse(spec.since), Date.parse(spec.until)];
  const left = (/** @type {number} */ at) => ({
    left: `${(100 * (at - since)) / (until - since)}%`,
  });
  const series = spec.series.filter((it) => it.values.some((value) => value > 0));
  const stack = [spec.series[0].values.map(() => 0)];
  for (const { values } of series)
    stack.push(values.map((it, column) => it + stack[stack.length - 1][column]));
  const capacity = spec.capacity?.some((it) => it > 0) ? spec.capacity : undefined;
  const top = 1.04 * (Math.max(spec.top ?? 0, ...stack[series.length], ...(capacity ?? [])) || 1);

  const grid = levels(top, spec.binary ?? false).filter(
    (_, place, all) => !spec.low || all.length < 4 || place % 2 === 0,
  );
  const lines = grid.map((value) =>
    styled(h('div', 'level', h('span', '', spec.format(value))), {
      bottom: `${(100 * value) / top}%`,
    }),
  );
  // Each band reaches down to the axis, under those before it, which leaves no seams between them.
  const bands = series.map(({ paint }, place) => {
    const points = [...outline(stack[place + 1], top), '100% 100%', '0% 100%'];
    return styled(h('div', `band paint ${paint}`), { 'clip-path': `polygon(${points})` });
  });
  const limit = capacity && [...outline(capacity, top), ...outline(capacity, top, 1.5).reverse()];
  const cursor = Date.parse(spec.cursor ?? '');
  const area = h(
    'div',
    { class: 'area', 'aria-label': spec.title, 'data-key': spec.title },
    lines,
    bands.reverse(),
    limit && styled(h('div', 'band capacity'), { 'clip-path': `polygon(${limit})` }),
    spec.flags.length <= 20 &&
      spec.flags.map(({ at }) => styled(h('div', 'rule'), left(Date.parse(at)))),
    cursor >= since && cursor <= until && styled(h('div', 'cursor'), left(cursor)),
  );
  probe(area, { ...spec, series, capacity }, stack[0].length);

  const flags = spec.flags.map(({ at, text, moment }) => {
    const href = report ? null : (spec.address ?? here)({ at: moment });
    const flag = h('a', {
      class: 'flag',
      href,
      title: text,
      'aria-label': href && text,
      tabindex: -1,
    });
    return styled(flag, left(Date.parse(at)));
  });
  // A label at the very end would stick out of the panel.
  const times = ticks(since, until - (until - since) / 25, 8).map(([at, text]) =>
    styled(h('span', '', text), left(at)),
  );
  /** @type {[Child, string][]} */
  const keys = series.map((it) => [it.link ?? it.name, it.paint]);
  if (capacity) keys.push(['capacity', 'key-capacity']);
  if (flags.length > 0 && !spec.low) keys.push(['config change', 'key-flag']);
  return h(
    'figure',
    spec.low ? 'plot low' : 'plot',
    h('figcaption', '', h('h3', '', spec.title), legend(keys)),
    area,
    h('div', 'axis', h('div', { 'aria-hidden': 'true' }, times), flags),
  );
}

/**
 * The corners of a line of steps, left to right.
 * @param {number[]} values
 * @param {number} top
 * @param {number} raised By how many pixels.
 */
function outline(values, top, raised = 0) {
  return values.flatMap((value, column) => {
    const y = `calc(${(100 - (100 * value) / top).toFixed(2)}% - ${raised}px)`;
    return [column, column + 1].map((edge) => `${((100 * edge) / values.length).toFixed(3)}% ${y}`);
  });
}
