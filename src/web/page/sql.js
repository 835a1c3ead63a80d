// A read-only SQL console, with the schema and the cookbook beside it.

import { ask } from './ask.js';
import { button, form, h } from './dom.js';
import { count, number } from './format.js';
import { empty, later, section, withCode } from './panel.js';
import { go, here } from './route.js';
import { table } from './table.js';

/** @import { Rows } from './answers.js' */

/** The most rows that are fetched. */
const MOST = 100_000;

/** @param {import('./scope.js').Scope} scope */
export function sql({ params: { query = '', at } }) {
  const rows = Math.min(20, Math.max(5, query.split('\n').length + 1));
  const placeholder = 'select label, cause, sum(seconds) from waits group by 1, 2';
  const box = h(
    'textarea',
    { id: 'query', rows, placeholder, spellcheck: 'false', 'aria-label': 'Query' },
    query,
  );
  const submit = () => go(here({ query: box.value.trim() || placeholder }));
  box.addEventListener(
    'keydown',
    (event) => event.key === 'Enter' && (event.ctrlKey || event.metaKey) && submit(),
  );
  const editor = form(
    {},
    submit,
    box,
    h(
      'div',
      'row',
      h('button', 'primary', 'Run'),
      h('span', 'note', 'or Ctrl+Enter. A query can only read.'),
    ),
  );
  const answer = query
    ? later('Running', async () => result(await ask('sql', { query, at, limit: MOST + 1 })))
    : empty('Type a query, or pick one from the cookbook.');
  return h(
    'div',
    'console',
    h('section', 'panel', h('h1', '', 'SQL'), editor, answer),
    later('Reading the schema', reference),
  );
}

async function reference() {
  const { views, cookbook } = await ask('schema');
  const recipes = cookbook.map(({ title, description, query }) =>
    h('li', '', h('a', { href: here({ query }), title: description }, title)),
  );
  const schema = views.map(({ name, description, columns }) => {
    const entries = columns.map((it) => [
      h('dt', '', it.name),
      h('dd', '', withCode(it.description)),
    ]);
    return h(
      'details',
      '',
      h('summary', '', name),
      h('dl', '', h('dd', '', withCode(description)), entries),
    );
  });
  return [section('Cookbook', h('ul', '', recipes)), section('Views', h('div', '', schema))];
}

/** @param {Rows} answer */
function result({ columns, rows: all }) {
  if (all.length === 0) return empty('No rows.');
  const rows = all.slice(0, MOST);
  const isFigure = (/** @type {number} */ place) =>
    rows.slice(0, 100).some((row) => typeof row[place] === 'number');
  // The spaces keep a column's own name from being read as a mark of the table's.
  const headings = columns.map((name, place) => `${isFigure(place) ? '>' : ''} ${name} `);
  const cell = (/** @type {unknown} */ value) =>
    value === null ? h('i', 'quiet', 'null') : h('span', 'wraps', `${value}`);
  return [
    h(
      'div',
      'controls',
      all.length > MOST
        ? h(
            'span',
            'bad',
            withCode(`Only the first ${number(MOST)} rows. \`fairlog sql -o csv\` gives them all.`),
          )
        : h('span', 'quiet', count(rows.length, 'row')),
      all.length <= MOST && button('Download CSV', () => download([columns, ...rows])),
    ),
    table(
      rows,
      [
        ...headings.map(
          (heading, place) =>
            /** @type {[string, (row: unknown[]) => Node]} */ ([
              heading,
              (row) => cell(row[place]),
            ]),
        ),
        ['*', () => null],
      ],
      100,
    ),
  ];
}

/** @param {unknown[][]} records */
function download(records) {
  const field = (/** @type {unknown} */ value) => {
    if (typeof value !== 'string') return `${value ?? ''}`;
    // A spreadsheet would run text that starts like a formula.
    const text = /^(\s*[=+\-@]|[\t\r])/.test(value) ? `'${value}` : value;
    return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
  };
  const file = new Blob(
    records.map((record) => `${record.map(field).join(',')}\n`),
    { type: 'text/csv' },
  );
  const href = URL.createObjectURL(file);
  h('a', { href, download: 'fairlog.csv' }).click();
  URL.revokeObjectURL(href);
}
