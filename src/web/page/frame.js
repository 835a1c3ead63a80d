// What surrounds every view: the links to the others, the search box, and the form for a token.

import { report, signIn } from './ask.js';
import { button, fill, form, h } from './dom.js';
import { count, time } from './format.js';
import { withCode } from './panel.js';
import { exists, go, href } from './route.js';

const TABS = [
  ['', 'Overview'],
  ['groups', 'Groups'],
  ['log', 'Log'],
  ['what-if', 'What if'],
  ['sql', 'SQL'],
];
/** @type {Record<string, string>} */
const NUMBERED = { d: 'demand', g: 'grant', r: 'round' };

const tabs = h('nav', { 'aria-label': 'Views' });
const store = h('span', 'store');
const outage = h('strong', { class: 'outage', role: 'status' });
export const main = h('main', { tabindex: -1 });

export function buildFrame() {
  const input = h('input', {
    type: 'search',
    placeholder: 'label, group, d12, g34, r5',
    'aria-label': 'Go to',
    'aria-keyshortcuts': '/',
  });
  const search = () => {
    const text = input.value.trim();
    const [, kind, id] = /^([dgr])(\d+)$/.exec(text) ?? [];
    if (text) go(kind ? href(NUMBERED[kind], id) : href('why', text));
    input.value = '';
  };
  document.addEventListener('keydown', (event) => {
    if (event.key !== '/' || document.activeElement?.matches('input, textarea, select')) return;
    event.preventDefault();
    input.focus();
  });
  document.body.append(
    button('Skip to the view', () => main.focus(), 'skip'),
    h(
      'header',
      'top',
      h('span', 'brand', 'fairlog'),
      tabs,
      outage,
      store,
      !report && form({ role: 'search' }, search, input),
    ),
    main,
  );
}

/**
 * @param {string} view
 * @param {import('./answers.js').Overview} [head]
 */
export function updateFrame(view, head) {
  const links = TABS.filter(([to]) => exists(to)).map(([to, text]) =>
    h('a', { href: href(to), 'aria-current': to === view && 'page', 'data-key': text }, text),
  );
  fill(tabs, links);
  fill(
    store,
    head && [
      report && `report of ${time(head.at)} UTC · `,
      `${head.mode} store · ${count(head.seq, 'event')}`,
    ],
  );
}

/** @param {boolean} reachable */
export function tellReachable(reachable) {
  outage.textContent = reachable ? '' : 'Not updating: no answer from the server';
}

/**
 * @param {string} refusal
 * @param {() => void} retry
 */
export function tokenForm(refusal, retry) {
  const input = h('input', {
    type: 'password',
    'aria-label': 'Token',
    required: true,
    autocomplete: 'off',
    size: 40,
  });
  const submit = () => {
    signIn(input.value.trim());
    retry();
  };
  return h(
    'section',
    'panel gate',
    h('h1', '', 'This page needs a token'),
    h(
      'p',
      'quiet',
      withCode(
        'Open the link that `fairlog ui` printed, or paste a token that may read. It is kept until this tab closes.',
      ),
    ),
    form('row', submit, input, h('button', 'primary', 'Open')),
    h('p', { class: 'note', role: 'alert' }, `The server said: ${refusal}`),
  );
}
