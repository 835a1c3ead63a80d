// Tokens, live updates, names that look like markup, and the report.

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { pathToFileURL } from 'node:url';
import { drawn } from './browser.js';
import { Pool, click, open, panel, visit } from './harness.js';

/** @import { Page } from 'playwright-core' */

const SCRIPT = '</script><script>alert(1)</script><!--';
const IMAGE = '<img src=x onerror=alert(2)> & 100% + "#?/';

/** @param {string} name */
const config = (name) => ({
  hosts: [{ name: IMAGE, capacity: { servers: 1 } }],
  labels: [{ name, resources: { servers: 1 } }],
});

/** @param {Page} page */
const titles = (page) => page.locator('h2:visible').allInnerTexts();

test('an empty store says what to do, and then follows the log', async (t) => {
  const pool = new Pool(t).apply(config('small'));
  const page = await open(t, await pool.serve());
  assert.match(await page.locator('main').innerText(), /Nothing waited[^]*fairlog demand LABEL/);
  pool.run('demand', 'small', '-n', '3');
  await page.getByRole('heading', { name: /\bsmall / }).waitFor();
  await pool.stop();
  await page.getByText('Not updating').waitFor();
  assert.match(await page.locator('h1').innerText(), /\bsmall /);
});

test('the page of a server shows nothing without a token, and keeps none in its address', async (t) => {
  const pool = new Pool(t).apply(config('secret-label'));
  pool.run('demand', 'secret-label');
  const token = pool.run('token', 'create', 'viewer', '--role', 'read').trim();
  const address = await pool.serve('serve');
  const page = await open(t, `${address}/#/label/secret-label`);
  for (const [typed, heading] of [
    ['wrong', 'This page needs a token'],
    [token, 'label secret-label'],
  ]) {
    assert.doesNotMatch(await page.locator('body').innerText(), /secret-label/);
    await page.getByLabel('Token').fill(typed);
    await click(page.getByRole('button', { name: 'Open' }));
    assert.equal(await page.locator('h1').innerText(), heading);
  }
  const linked = await open(t, `${address}/#token=${token}`);
  assert.equal(linked.url(), `${address}/#/`);
  assert.match(await linked.locator('main').innerText(), /secret-label/);
});

test('a label named like a script tag is text, in the page and in a report', async (t) => {
  const pool = new Pool(t).apply(config(SCRIPT));
  pool.run('demand', SCRIPT, '-n', '3', '--group', IMAGE, '--user', '__proto__');
  pool.run('hold', 'g1', '--reason', SCRIPT);
  pool.run('report', '--out', 'report.html');
  const report = pathToFileURL(join(pool.folder, 'report.html')).href;
  for (const url of [await pool.serve(), report]) {
    const page = await open(t, url);
    await click(page.getByRole('link', { name: SCRIPT, exact: true }));
    assert.equal(await page.locator('h1 > .name').innerText(), SCRIPT);
    assert.ok((await panel(page, /^Granted/).innerText()).includes(IMAGE));
    const views =
      url === report
        ? ['']
        : [
            '',
            'log',
            'round/2',
            'grant/1',
            'demand/1',
            'user/__proto__',
            `group/${encodeURIComponent(IMAGE)}`,
            'what-if?set=policy.order%3Dfifo',
            'sql?query=select+*+from+grants',
          ];
    for (const view of views) {
      await visit(page, `#/${view}`);
      assert.ok((await page.locator('main').innerText()).includes(SCRIPT), view);
      assert.equal(await page.locator('body :is(script, img)').count(), 0, view);
    }
  }
});

for (const [story, name] of [['starvation', 'f20'], ['starvation', 'd90'], ['quotas']]) {
  test(`a report on ${name ?? story} has all of each page that it links to, and asks for nothing`, async (t) => {
    const pool = new Pool(t);
    pool.run('demo', story);
    pool.run('report', ...(name ? [name] : []), '--out', 'report.html');
    const path = join(pool.folder, 'report.html');
    const served = await open(t, await pool.serve());
    const page = await open(t, pathToFileURL(path).href, { offline: true });
    if (name)
      assert.match(await page.locator('h1').innerText(), new RegExp(`^(label|demand) ${name}$`));
    assert.ok(!readFileSync(path, 'utf8').includes(pool.folder));

    const links = () =>
      page.locator('a[href]').evaluateAll((all) => all.map((it) => it.getAttribute('href') ?? ''));
    const hashes = new Set(await links());
    let cured = 0;
    for (const hash of hashes) {
      await Promise.all([visit(page, hash), visit(served, hash)]);
      assert.equal(await page.getByRole('alert').count(), 0, hash);
      // Only the main subject has its cures, and only a served page has a "now".
      const plain = (/** @type {string[]} */ all) =>
        all.filter((it) => !/cured/.test(it)).map((it) => it.replace(/ (now|at \d.*)$/, ''));
      assert.deepEqual(plain(await titles(page)), plain(await titles(served)), hash);
      cured += await panel(page, 'What would have cured it').count();
      (await links()).forEach((it) => hashes.add(it));
    }
    await drawn(page);
    assert.ok(hashes.size >= 3 && cured > 0, `${[...hashes]}`);
  });
}
