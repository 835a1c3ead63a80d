// Reading a chart with the pointer or the keyboard, picking a moment, and zooming.

import { report } from './ask.js';
import { fill, h, styled } from './dom.js';
import { time } from './format.js';
import { swatch } from './marks.js';
import { go, here } from './route.js';

/** A drag of fewer pixels is a click. */
const SLIP = 6;

/**
 * @param {HTMLElement} area
 * @param {import('./plot.js').Plot} spec
 * @param {number} columns
 */
export function probe(area, spec, columns) {
  const [since, until] = [Date.parse(spec.since), Date.parse(spec.until)];
  const timeAt = (/** @type {number} */ place) => since + ((until - since) * place) / columns;
  const placeOf = (/** @type {string} */ at) =>
    (columns * (Date.parse(at) - since)) / (until - since);
  const columnAt = (/** @type {number} */ place) =>
    Math.max(0, Math.min(columns - 1, Math.floor(place)));
  const textOf = (/** @type {number} */ place) => {
    const text = new Date(timeAt(place)).toISOString();
    return until - since > 600e3 && place > 0.01 * columns ? `${text.slice(0, 19)}Z` : text;
  };
  const [lens, tip] = [h('div', 'lens'), h('div', 'tip')];
  area.append(lens, tip);

  let column = spec.cursor ? columnAt(placeOf(spec.cursor)) : columns - 1;
  /** @type {number | undefined} The column where a selection began. */
  let anchor;
  /** @type {number | undefined} */
  let pressedAt;
  const range = () => [Math.min(anchor ?? column, column), Math.max(anchor ?? column, column) + 1];

  const show = () => {
    const [first, end] = range();
    const parts = spec.series.filter((it) => it.values[column] > 0).reverse();
    const flags = spec.flags.filter((it) => Math.abs(placeOf(it.at) - column - 0.5) <= 1).slice(-3);
    const rows = parts.map((it) => [it.paint, it.name, spec.format(it.values[column])]);
    if (spec.capacity)
      rows.unshift(['key-capacity', 'capacity', spec.format(spec.capacity[column])]);
    const when = time(timeAt(column + 0.5));
    fill(
      tip,
      h('strong', '', when),
      rows.map(([paint, name, value]) =>
        h('div', '', swatch(paint), h('span', '', name), h('b', '', value)),
      ),
      parts.length === 0 && h('p', '', 'nothing'),
      flags.map((it) => h('p', '', swatch('key-flag'), it.text)),
    );
    styled(lens, {
      left: `${(100 * first) / columns}%`,
      width: `${(100 * (end - first)) / columns}%`,
    });
    styled(tip, { left: `${(100 * (column + 0.5)) / columns}%` }).classList.toggle(
      'flipped',
      column > columns / 2,
    );
    const words = [
      when,
      ...rows.map(([, name, value]) => `${name} ${value}`),
      ...flags.map((it) => it.text),
    ];
    area.setAttribute('aria-valuenow', `${column}`);
    area.setAttribute('aria-valuetext', words.join(', '));
  };
  const choose = () => {
    const [first, end] = range();
    const zoom = { since: textOf(first), until: textOf(end), at: null };
    anchor = pressedAt = undefined;
    if (!report) go((spec.address ?? here)(end - first > 1 ? zoom : { at: textOf(first + 0.5) }));
  };
  const point = (/** @type {PointerEvent} */ event) => {
    const box = area.getBoundingClientRect();
    if (pressedAt !== undefined && Math.abs(event.clientX - pressedAt) > SLIP) anchor ??= column;
    if (pressedAt === undefined || anchor !== undefined) {
      column = columnAt((columns * (event.clientX - box.left)) / box.width);
    }
    show();
  };

  Object.assign(area, {
    tabIndex: 0,
    role: 'slider',
    ariaValueMin: '0',
    ariaValueMax: `${columns - 1}`,
  });
  area.addEventListener('pointermove', point);
  area.addEventListener('pointerdown', (event) => {
    if (event.button !== 0) return;
    anchor = undefined;
    point(event);
    pressedAt = event.clientX;
    area.setPointerCapture(event.pointerId);
  });
  area.addEventListener('pointerup', () => pressedAt !== undefined && choose());
  area.addEventListener('pointercancel', () => (anchor = pressedAt = undefined));
  area.addEventListener('keydown', (event) => {
    const moves = {
      ArrowLeft: -1,
      ArrowRight: 1,
      PageUp: -10,
      PageDown: 10,
      Home: -columns,
      End: columns,
    };
    const move = /** @type {Record<string, number | undefined>} */ (moves)[event.key];
    if (event.key === 'Enter') choose();
    if (!move || event.altKey || event.metaKey) return;
    event.preventDefault();
    anchor = event.shiftKey ? (anchor ?? column) : undefined;
    column = columnAt(column + move);
    show();
  });
  show();
}
