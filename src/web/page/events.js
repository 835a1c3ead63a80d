// Events, as the log's own view and within others.

import { ask } from './ask.js';
import { form, h } from './dom.js';
import { time } from './format.js';
import { sentence } from './marks.js';
import { empty, later, section } from './panel.js';
import { go, here, numbered } from './route.js';
import { table } from './table.js';

/** @import { Line } from './answers.js' */

/** The most events that are fetched at once. */
const PAGE = 100;
const FILTERS = ['kind', 'label', 'group', 'user', 'host'];

/** @param {import('./scope.js').Scope} scope */
export function log({ params }) {
  const inputs = FILTERS.map((name) =>
    h('input', {
      name,
      value: params[name],
      placeholder: name,
      'aria-label': name,
      'data-key': name,
      size: 12,
    }),
  );
  const filter = () => go(here(Object.fromEntries(inputs.map((it) => [it.name, it.value.trim()]))));
  const { kind, label, group, user, host, at } = params;
  const content = later('Reading', async () => {
    const rows = await ask('lines', {
      kinds: kind?.split(/[ ,]+/),
      label,
      group,
      user,
      host,
      at,
      tail: PAGE,
    });
    if (rows.length === 0) return empty('No events match.');
    const isMore = rows.length === PAGE && rows[0].seq > 1;
    return [
      lineTable([...rows].reverse(), PAGE),
      isMore &&
        h('a', { class: 'more', href: here({ at: `e${rows[0].seq - 1}` }) }, 'Earlier events'),
    ];
  });
  return [
    h('h1', 'unseen', 'Log'),
    section(
      'Events, latest first',
      form('row', filter, inputs, h('button', '', 'Filter')),
      content,
    ),
  ];
}

/**
 * The events of a round, a demand or a grant.
 * @param {{round?: number, demand?: number, grant?: number}} about
 */
export function lines(about) {
  return later('Reading', async () => {
    const rows = await ask('lines', { ...about, limit: PAGE });
    const [flag, id] = Object.entries(about)[0];
    return [
      lineTable(rows, 20),
      rows.length === PAGE &&
        h(
          'p',
          'note',
          `These are the first ${PAGE}. `,
          h('code', '', `fairlog log --${flag} ${id}`),
          ' prints them all.',
        ),
    ];
  });
}

/**
 * @param {Line[]} rows
 * @param {number} first
 */
function lineTable(rows, first) {
  const what = (/** @type {Line} */ { kind, text, demand, grant }) =>
    kind === 'round'
      ? numbered('round', Number(text.slice(1)))
      : sentence(text, { demand: [demand], grant: [grant] });
  return table(
    rows,
    [
      ['>Event', (it) => h('span', 'quiet', it.seq)],
      ['When', (it) => time(it.at)],
      ['Who', (it) => it.actor],
      ['Kind', (it) => it.kind],
      ['*What', what],
    ],
    first,
  );
}
