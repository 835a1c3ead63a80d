// The sections of a view. Each loads, fails and is empty by itself.

import { Failure } from './ask.js';
import { button, fill, h } from './dom.js';

/** @import { Child } from './dom.js' */

/** @type {WeakMap<Element, Promise<unknown>>} */
const loads = new WeakMap();

/**
 * A titled section.
 * @param {Child} title
 * @param {Child[]} content
 */
export function section(title, ...content) {
  return h('section', 'panel', h('header', '', h('h2', '', title)), ...content);
}

/**
 * A place for what `load` gives. It shows that it is loading meanwhile, and why if that fails.
 * @param {string} doing What is being waited for.
 * @param {() => Promise<Child>} load
 */
export function later(doing, load) {
  const place = h('div', 'later');
  const start = () => {
    fill(place, h('p', { class: 'loading', role: 'status' }, `${doing}…`));
    place.setAttribute('aria-busy', 'true');
    const content = load().catch((error) => failure(error, start));
    const done = content.then((it) => fill(place, it).removeAttribute('aria-busy'));
    loads.set(place, done);
  };
  start();
  return place;
}

/**
 * Waits until nothing within `root` is loading.
 * @param {Element} root
 */
export async function settled(root) {
  for (let busy; (busy = root.querySelector('.later[aria-busy]'));) await loads.get(busy);
}

/**
 * @param {unknown} error
 * @param {() => void} retry
 */
export function failure(error, retry) {
  if (!(error instanceof Failure)) {
    reportError(error);
    return h('p', { class: 'failure', role: 'alert' }, `This could not be shown: ${error}`);
  }
  if (error.code === 'left-out') return null;
  const mayPass = ['unreachable', 'busy', 'storage', 'timed-out'].includes(error.code);
  return h(
    'div',
    { class: 'failure', role: 'alert' },
    h('strong', '', error.message),
    error.hint && h('span', '', withCode(error.hint)),
    mayPass && button('Try again', retry),
  );
}

/**
 * Says why there is nothing to show.
 * @param {string} text
 */
export function empty(text) {
  return h('p', 'empty', withCode(text));
}

/**
 * Text in which backticks mark a command.
 * @param {string} text
 */
export function withCode(text) {
  return text.split(/`([^`]+)`/).map((part, place) => (place % 2 ? h('code', '', part) : part));
}
