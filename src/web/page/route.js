// Addresses. All that a view shows is in the fragment, as in `#/label/f20?at=r12`.

import { report } from './ask.js';
import { h } from './dom.js';

/** @import { Child } from './dom.js' */
/** @typedef {Record<string, string | null | undefined>} Params */
/** @typedef {{view: string, name: string, params: Record<string, string | undefined>}} Route */

/** The parameters that every link hands on: the window, and the moment. */
const CARRIED = ['since', 'until', 'at'];

/** @returns {Route} */
export function current() {
  if (report && !location.hash)
    return { ...report.pages[0], params: { group: report.pages[0].group ?? undefined } };
  const [, view, name, query] = /^(?:#\/)?([^/?]*)\/?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  const given = [...new URLSearchParams(`${query}&name=${name}`)].filter(([, value]) => value);
  const { name: decoded = '', ...params } = Object.fromEntries(given);
  return { view: view.startsWith('#') ? '' : view, name: decoded, params };
}

/**
 * @param {string} view
 * @param {string | number} name
 * @param {Params} params Null drops one that would be handed on.
 */
export function href(view, name = '', params = {}) {
  const carried = Object.entries(current().params).filter(([key]) => CARRIED.includes(key));
  const pairs = Object.entries({ ...Object.fromEntries(carried), ...params });
  const query = pairs.flatMap(([key, value]) => (value ? [`${key}=${encode(value)}`] : []));
  return `#/${view}${name === '' ? '' : `/${encode(name)}`}${query.length ? '?' : ''}${query.join('&')}`;
}

/**
 * This view, with some parameters changed.
 * @param {Params} changes
 */
export function here(changes) {
  const { view, name, params } = current();
  return href(view, name, { ...params, ...changes });
}

/** @param {string} address */
export function go(address) {
  location.hash = address;
}

/**
 * Whether there is such a page. A report has only some, and no other moment.
 * @param {string} view
 * @param {string | number} name
 * @param {Params} params
 */
export function exists(view, name = '', params = {}) {
  if (report && params.at) return false;
  const group = (view === 'label' && params.group) || null;
  return (
    report?.pages.some((it) => it.view === view && it.name === `${name}` && it.group === group) ??
    true
  );
}

/**
 * A link, or plain text where there is no such page.
 * @param {Child} text
 * @param {string} view
 * @param {string | number} name
 * @param {Params} params
 */
export function link(text, view, name = '', params = {}) {
  return exists(view, name, params)
    ? h('a', { href: href(view, name, params), class: 'name' }, text)
    : h('span', 'name', text);
}

/**
 * A link to a label, group or user. The root group has no page.
 * @param {'label' | 'group' | 'user'} view
 * @param {string | null} name
 */
export function named(view, name) {
  return name ? link(name, view, name) : null;
}

/**
 * A link such as `d12`.
 * @param {'demand' | 'grant' | 'round'} view
 * @param {number | null | undefined} id
 * @param {Params} params
 */
export function numbered(view, id, params = {}) {
  return id ? link(`${view[0]}${id}`, view, id, params) : null;
}

/**
 * Colons stay as they are, so that a time can be read in an address.
 * @param {string | number} text
 */
function encode(text) {
  return encodeURIComponent(text).replaceAll('%3A', ':');
}
