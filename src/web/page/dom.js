// Building elements. Text only ever becomes a text node, so no name can become markup.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | readonly (Leaf | readonly (Leaf | readonly Leaf[])[])[]} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined>} Attributes */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Attributes} attributes Text alone is the class.
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  const all = typeof attributes === 'string' ? { class: attributes || null } : attributes;
  for (const [name, value] of Object.entries(all)) {
    if (value !== false && value != null)
      element.setAttribute(name, value === true ? '' : `${value}`);
  }
  return fill(element, ...children);
}

/**
 * Replaces what an element holds.
 * @template {Element} E
 * @param {E} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  const leaves = /** @type {Leaf[]} */ (children.flat(3)).filter(
    (it) => it !== false && it != null,
  );
  element.replaceChildren(...leaves.map((it) => (it instanceof Node ? it : `${it}`)));
  return element;
}

/**
 * Sets styles one by one, since the content security policy allows no `style` attribute.
 * @template {HTMLElement} E
 * @param {E} element
 * @param {Record<string, string>} styles
 */
export function styled(element, styles) {
  for (const [name, value] of Object.entries(styles)) element.style.setProperty(name, value);
  return element;
}

/**
 * @param {string} text
 * @param {() => void} act
 * @param {string | Attributes} attributes
 */
export function button(text, act, attributes = {}) {
  const element = h('button', attributes, text);
  element.type = 'button';
  element.addEventListener('click', act);
  return element;
}

/**
 * A form that the page handles itself.
 * @param {string | Attributes} attributes
 * @param {() => void} submit
 * @param {Child[]} children
 */
export function form(attributes, submit, ...children) {
  const element = h('form', attributes, ...children);
  element.addEventListener('submit', (event) => {
    event.preventDefault();
    submit();
  });
  return element;
}

/**
 * @param {string} label
 * @param {readonly (string | readonly [value: string, text: string])[]} options
 * @param {string} chosen
 * @param {(value: string) => void} choose
 */
export function select(label, options, chosen, choose) {
  const items = options.map((option) => {
    const [value, text] = typeof option === 'string' ? [option, option] : option;
    return h('option', { value, selected: value === chosen }, text);
  });
  const element = h('select', { 'aria-label': label, 'data-key': label }, items);
  element.addEventListener('change', () => choose(element.value));
  return element;
}
