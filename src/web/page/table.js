// Tables.

import { button, h } from './dom.js';
import { number } from './format.js';

/** @import { Child } from './dom.js' */

/**
 * As in the terminal, a heading that starts with `>` aligns its column to the right, and one that
 * ends with `?` is left out when all its cells are empty. One that starts with `*` takes the spare
 * width; `*` alone is for a bar, which a narrow window leaves out.
 * @template Row
 * @param {readonly Row[]} rows
 * @param {[heading: string, cell: (row: Row) => Child][]} columns
 * @param {number} first How many rows are shown until more are asked for.
 */
export function table(rows, columns, first = 12) {
  const isUsed = (/** @type {Child} */ cell) => cell != null && cell !== false && cell !== '';
  const used = columns.filter(
    ([heading, cell]) => !heading.endsWith('?') || rows.some((row) => isUsed(cell(row))),
  );
  const kinds = used.map(([heading]) =>
    heading === '*' ? 'spare picture' : ({ '>': 'figure', '*': 'spare' }[heading[0]] ?? null),
  );
  const headings = used.map(([heading], place) =>
    h('th', { class: kinds[place], scope: 'col' }, heading.replace(/^[>*]|\?$/g, '')),
  );
  const body = h('tbody');
  const showMore = () => {
    // The mark keeps a live update from folding the table up again.
    more.dataset.used = '';
    add(500);
  };
  const more = button('', showMore, 'more');
  const add = (/** @type {number} */ many) => {
    for (const row of rows.slice(body.rows.length, body.rows.length + many)) {
      body.append(
        h(
          'tr',
          '',
          used.map(([, cell], place) => h('td', kinds[place] ?? '', cell(row))),
        ),
      );
    }
    const left = rows.length - body.rows.length;
    more.textContent = left > 500 ? `Show 500 of ${number(left)} more` : `Show ${left} more`;
    more.hidden = left === 0;
  };
  add(rows.length <= first + 2 ? rows.length : first);
  return h(
    'div',
    '',
    h('div', 'scroll', h('table', '', h('thead', '', h('tr', '', headings)), body)),
    more,
  );
}

/**
 * A cell that is empty for zero, so that the eye finds the rest.
 * @param {number} value
 */
export function nonzero(value) {
  return value ? number(value) : null;
}
