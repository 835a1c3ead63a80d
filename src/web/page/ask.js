// Questions, put to the server or looked up in the report that the page is embedded in.

/** @import { Answers, Report } from './answers.js' */
/** @typedef {Record<string, unknown>} Query */

const TOKEN = 'fairlog token';
/** How many answers are remembered. */
const KEPT = 200;

/** @type {Report | null} */
export const report = JSON.parse(document.getElementById('report')?.textContent ?? 'null');

/** @type {Map<string, {answer: Promise<any>, lasting: boolean}>} */
const known = new Map();

/** A question that got no answer. `code` is the API's, or `unreachable`, or `left-out` of a report. */
export class Failure extends Error {
  /** @param {{code: string, message: string, hint?: string}} error */
  constructor({ code, message, hint }) {
    super(message);
    this.code = code;
    this.hint = hint;
  }
}

/**
 * The same question gets the same answer until `forget` is called.
 * @template {keyof Answers} Name
 * @param {Name} name
 * @param {Query} query
 * @param {boolean} lasting Whether the answer costs too much to get again whenever the log grows.
 * @returns {Promise<Answers[Name]>}
 */
export function ask(name, query = {}, lasting = false) {
  if (report) return lookUp(report, name, query);
  const key = keyOf(name, query);
  const entry = known.get(key) ?? { answer: post(name, query), lasting };
  known.delete(key);
  known.set(key, entry);
  entry.answer.catch(() => known.delete(key));
  for (const old of [...known.keys()].slice(0, -KEPT)) known.delete(old);
  return entry.answer;
}

/**
 * Drops the answers that a longer log may have changed.
 * @param {boolean} all Lasting ones too.
 */
export function forget(all = false) {
  for (const [key, { lasting }] of known) if (all || !lasting) known.delete(key);
}

/**
 * Keeps a token for as long as this tab is open.
 * @param {string} token
 */
export function signIn(token) {
  sessionStorage.setItem(TOKEN, token);
  forget(true);
}

/**
 * Asks the server afresh.
 * @template {keyof Answers} Name
 * @param {Name} name
 * @param {Query} query
 * @returns {Promise<Answers[Name]>}
 */
export async function post(name, query) {
  const token = sessionStorage.getItem(TOKEN);
  const headers = {
    'content-type': 'application/json',
    ...(token && { authorization: `Bearer ${encodeURI(token)}` }),
  };
  const request = { method: 'POST', headers, body: JSON.stringify(query) };
  for (let pause = 100; ; pause *= 2) {
    const response = await fetch(`v1/query/${name}`, request).catch(() => {
      const hint = 'is `fairlog serve` or `fairlog ui` still running?';
      throw new Failure({ code: 'unreachable', message: 'the server does not answer', hint });
    });
    const body = await response.json().catch(() => undefined);
    if (response.ok && body !== undefined) return body;
    if (response.status !== 429 || pause > 5000) {
      const message = `the server answered with status ${response.status} and no JSON`;
      throw new Failure(body?.error ?? { code: 'unreachable', message });
    }
    await new Promise((resume) => setTimeout(resume, pause));
  }
}

/**
 * @param {Report} embedded
 * @param {string} name
 * @param {Query} query
 * @returns {Promise<any>}
 */
async function lookUp(embedded, name, query) {
  const key = keyOf(name, query);
  const found = embedded.answers.find((it) => keyOf(it.name, it.query) === key);
  if (!found) throw new Failure({ code: 'left-out', message: 'this is not in the report' });
  return found.answer;
}

/**
 * @param {string} name
 * @param {Query} query
 */
function keyOf(name, query) {
  const given = Object.keys(query).filter((field) => query[field] != null);
  return JSON.stringify([name, given.sort().map((field) => [field, query[field]])]);
}
