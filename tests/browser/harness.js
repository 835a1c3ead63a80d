// The real binary, serving a real store on loopback, to a real browser.

import assert from 'node:assert/strict';
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { createInterface } from 'node:readline';
import { after } from 'node:test';
import { drawn, launch } from './browser.js';

/** @import { BrowserContextOptions, Page } from 'playwright-core' */
/** @import { TestContext } from 'node:test' */

const TARGET = resolve(import.meta.dirname, '../..', process.env.CARGO_TARGET_DIR ?? 'target');
const BINARY = process.env.FAIRLOG ?? join(TARGET, 'debug/fairlog');
const env = Object.fromEntries(
  Object.entries(process.env).filter(([name]) => !name.startsWith('FAIRLOG_')),
);

const browser = await launch();
after(() => browser.close());

/** A folder whose store is `fairlog.db`. It lasts as long as the test. */
export class Pool {
  folder = mkdtempSync(join(tmpdir(), 'fairlog-'));
  /** @type {(() => Promise<unknown>)[]} */
  #stops = [];

  /** @param {TestContext} test */
  constructor(test) {
    test.after(async () => {
      await this.stop();
      rmSync(this.folder, { recursive: true });
    });
  }

  /** @param {string[]} args */
  run(...args) {
    return execFileSync(BINARY, [...args, '--db', 'fairlog.db'], {
      cwd: this.folder,
      env,
      encoding: 'utf8',
      stdio: 'pipe',
    });
  }

  /** @param {object} config */
  apply(config) {
    writeFileSync(join(this.folder, 'pool.yaml'), JSON.stringify(config));
    this.run('apply', 'pool.yaml');
    return this;
  }

  /**
   * Starts a server, and gives the link that it prints.
   * @param {'ui' | 'serve'} command
   */
  async serve(command = 'ui') {
    const server = spawn(BINARY, [command, '--listen', '127.0.0.1:0'], {
      cwd: this.folder,
      env,
      stdio: ['ignore', 'pipe', 'ignore'],
    });
    const ended = once(server, 'exit');
    this.#stops.push(() => (server.kill(), ended));
    for await (const line of createInterface(server.stdout)) return line;
    return assert.fail(`\`fairlog ${command}\` printed no link`);
  }

  async stop() {
    await Promise.all(this.#stops.splice(0).map((stop) => stop()));
  }
}

/**
 * Opens a page. The test fails if it throws, breaks its content security policy, opens a dialog or
 * asks another site for anything.
 * @param {TestContext} test
 * @param {string} url
 * @param {BrowserContextOptions} options
 */
export async function open(test, url, options = {}) {
  const context = await browser.newContext(options);
  /** @type {string[]} */
  const faults = [];
  test.after(async () => {
    await context.close();
    assert.deepEqual(faults, []);
  });
  const page = await context.newPage();
  const { origin } = new URL(url);
  page.on('pageerror', (error) => faults.push(`${error.stack}`));
  page.on('dialog', (dialog) => faults.push(`a dialog: ${dialog.message()}`));
  page.on(
    'console',
    (message) => /Content Security Policy/.test(message.text()) && faults.push(message.text()),
  );
  page.on(
    'request',
    (request) => new URL(request.url()).origin !== origin && faults.push(request.url()),
  );
  await page.goto(url);
  await drawn(page);
  return page;
}

/**
 * @param {Page} page
 * @param {string} hash
 */
export async function visit(page, hash) {
  await page.evaluate((it) => (location.hash = it), hash);
  await drawn(page);
}

/**
 * @param {Page} page
 * @param {string | RegExp} title
 */
export function panel(page, title) {
  return page.locator('section', { has: page.getByRole('heading', { name: title }) });
}

/**
 * @param {import('playwright-core').Locator} target
 */
export async function click(target) {
  await target.first().click();
  await drawn(target.page());
}
