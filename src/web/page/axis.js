// Round values and round times to label a chart with.

import { time } from './format.js';

const [MINUTE, HOUR, DAY] = [60e3, 3600e3, 86400e3];
const STEPS = [
  ...[1, 2, 5, 10, 15, 30].flatMap((many) => [many * 1000, many * MINUTE]),
  ...[1, 2, 3, 6, 12].map((many) => many * HOUR),
  ...[1, 2, 4, 7, 14].map((many) => many * DAY),
].sort((a, b) => a - b);

/**
 * Values from 0 up to `top`.
 * @param {number} top
 * @param {boolean} binary Whether they are bytes, which are round in powers of two.
 */
export function levels(top, binary) {
  const least = top / 4;
  const decimal = [1, 2, 5, 10].map((times) => times * 10 ** Math.floor(Math.log10(least)));
  const step = binary
    ? 2 ** Math.ceil(Math.log2(least))
    : (decimal.find((it) => it >= least) ?? top);
  return Array.from({ length: Math.floor(top / step) + 1 }, (_, place) => place * step);
}

/**
 * At most about `most` times between two others, each with its label.
 * @param {number} since
 * @param {number} until
 * @param {number} most
 * @returns {[at: number, label: string][]}
 */
export function ticks(since, until, most) {
  const least = (until - since) / most;
  const step = STEPS.find((it) => it >= least);
  /** @type {[number, string][]} */
  const found = [];
  if (step) {
    for (let at = Math.ceil(since / step) * step; at <= until; at += step) {
      const text =
        at % DAY ? time(at).slice(11, step < MINUTE ? 19 : 16) : date(at, { day: 'numeric' });
      found.push([at, text]);
    }
    return found;
  }
  const needed = least / (30 * DAY);
  const months = [1, 2, 3, 6].find((it) => it >= needed) ?? 12 * Math.ceil(needed / 12);
  const year = new Date(since).getUTCFullYear();
  for (let month = 0, at; (at = Date.UTC(year, month)) <= until; month += months) {
    if (at >= since) found.push([at, date(at, { year: 'numeric' })]);
  }
  return found;
}

/**
 * @param {number} at
 * @param {Intl.DateTimeFormatOptions} parts
 */
function date(at, parts) {
  return new Date(at).toLocaleDateString('en', { month: 'short', timeZone: 'UTC', ...parts });
}
