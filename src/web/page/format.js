// Figures as text, in the forms that the command line prints. All times are UTC.

const GROUPED = new Intl.NumberFormat('en', { maximumFractionDigits: 0 });
const SHORT = new Intl.NumberFormat('en', { maximumSignificantDigits: 3 });

/** @param {number} value */
export function number(value) {
  return (Math.abs(value) >= 100 ? GROUPED : SHORT).format(value);
}

/**
 * @param {number} amount
 * @param {string} noun
 */
export function count(amount, noun) {
  return `${number(amount)} ${noun}${amount === 1 ? '' : 's'}`;
}

/**
 * It is never rounded to none or all unless it is that.
 * @param {number} fraction
 */
export function percent(fraction) {
  if (fraction > 0 && fraction < 0.005) return '<1%';
  if (fraction >= 0.995 && fraction < 0.99999) return '>99%';
  return `${number(Math.round(fraction * 100))}%`;
}

/**
 * The two largest units: `2d 3h`.
 * @param {number} seconds
 */
export function span(seconds) {
  if (seconds > 0 && seconds < 1) return `${Math.round(seconds * 1000)}ms`;
  const whole = Math.floor(seconds);
  const parts = [whole / 86400, (whole / 3600) % 24, (whole / 60) % 60, whole % 60].map(Math.floor);
  const first = parts.findIndex((part) => part > 0);
  const words = parts.map((part, place) => (part > 0 ? `${part}${'dhms'[place]}` : ''));
  return first < 0
    ? '0s'
    : words
        .slice(first, first + 2)
        .join(' ')
        .trim();
}

/**
 * To the second, in a form that `--at` takes.
 * @param {string | number} at
 */
export function time(at) {
  return new Date(at).toISOString().slice(0, 19).replace('T', ' ');
}

/** @param {string} resource */
export function isBytes(resource) {
  return /memory|disk|storage/.test(resource);
}

/**
 * @param {string} resource
 * @param {number | string} amount Text, such as `unlimited`, stands as it is.
 */
export function quantity(resource, amount) {
  if (typeof amount === 'string') return amount;
  const power = isBytes(resource) ? Math.min(Math.floor(Math.log2(amount) / 10), 6) : 0;
  return power > 0 ? `${number(amount / 1024 ** power)}${'KMGTPE'[power - 1]}i` : number(amount);
}

/** @param {import('./answers.js').Resources} amounts */
export function resources(amounts) {
  return Object.entries(amounts)
    .map(([name, amount]) => `${name}=${quantity(name, amount)}`)
    .join(' ');
}

/** @param {string} name */
export function groupName(name) {
  return name || '(root)';
}
