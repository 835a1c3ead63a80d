// The window of time that a view sums up, the moment whose state it shows, and the bar that sets them.

import { ask, report } from './ask.js';
import { form, h } from './dom.js';
import { number, time } from './format.js';
import { go, here } from './route.js';

/** @import { Overview } from './answers.js' */
/**
 * @typedef {import('./route.js').Route & {
 *   head: Overview,
 *   then: Overview,
 *   window: {since?: string, at?: string},
 * }} Scope `head` is the end of the log and `then` the moment. `window` is as queries take it.
 */

/** The events in a window unless one is chosen. Summing up takes time in step with them. */
const RECENT = 200_000;

/**
 * @param {import('./route.js').Route} route
 * @returns {Promise<Scope>}
 */
export async function scopeOf(route) {
  const { since, until, at } = route.params;
  const [head, then] = await Promise.all([ask('status'), ask('status', { at })]);
  const recent = head.seq > RECENT && !until && !report ? `e${head.seq - RECENT}` : undefined;
  return {
    ...route,
    head,
    then,
    window: { since: since === 'start' ? undefined : (since ?? recent), at: until },
  };
}

/**
 * A demand's window is its own wait, however long ago that was.
 * @param {Scope} scope
 * @param {{name?: string}} whose
 */
export function windowFor(scope, { name = '' }) {
  return /^d\d+$/.test(name) ? {} : scope.window;
}

/** @param {Scope} scope */
export function windowControl({ params: { since, until }, head }) {
  const isLong = head.seq > RECENT;
  /** @type {[string, string | undefined][]} */
  const choices = [
    ['1h', '1h'],
    ['24h', '24h'],
    ['7d', '7d'],
    ['All', isLong ? 'start' : undefined],
  ];
  if (isLong) choices.unshift([`Last ${number(RECENT)} events`, undefined]);
  const links = choices.map(([text, value]) =>
    h(
      'a',
      {
        href: here({ since: value, until: null }),
        'aria-current': !until && value === since && 'true',
      },
      text,
    ),
  );
  const isOwn = until || !choices.some(([, value]) => value === since);
  return h(
    'div',
    { class: 'control', role: 'group', 'aria-label': 'Window' },
    h('span', 'quiet', 'Window'),
    h('div', 'choices', links, Boolean(isOwn) && h('span', { 'aria-current': 'true' }, 'Zoomed')),
  );
}

/** @param {Scope} scope */
export function momentControl({ params: { at }, head, then }) {
  const end = head.mode === 'live' ? 'now' : 'the end';
  const hint = 'A round (r12), an event (e120), a UTC time or an age (2h). Or click a chart.';
  const input = h('input', {
    id: 'moment',
    value: at ?? '',
    placeholder: end,
    title: hint,
    size: 21,
    autocomplete: 'off',
  });
  const step = (
    /** @type {string} */ text,
    /** @type {string} */ label,
    /** @type {number} */ round,
  ) => {
    const href = round >= 1 && round <= head.round ? here({ at: `r${round}` }) : null;
    return h('a', { href, title: label, 'aria-label': href && label, 'data-key': label }, text);
  };
  return form(
    'control',
    () => go(here({ at: input.value.trim() })),
    h('label', { class: 'quiet', for: 'moment' }, 'State at'),
    input,
    h(
      'div',
      'choices',
      step('‹', 'The round before', then.round - 1),
      step('›', 'The round after', then.round + 1),
      at && h('a', { href: here({ at: null }) }, `Back to ${end}`),
    ),
  );
}

/**
 * Ends a heading such as "The pool".
 * @param {Scope} scope
 */
export function when({ params, then }) {
  return params.at || report || then.mode !== 'live' ? `at ${time(then.at)}` : 'now';
}
