// An operator's way through the page.

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { drawn } from './browser.js';
import { Pool, click, open, panel, visit } from './harness.js';

/**
 * @param {import('node:test').TestContext} t
 * @param {string} story
 * @param {import('playwright-core').BrowserContextOptions} [options]
 */
async function demo(t, story, options) {
  const pool = new Pool(t);
  pool.run('demo', story);
  const json = (/** @type {string[]} */ ...args) => JSON.parse(pool.run(...args, '-o', 'json'));
  return { pool, json, page: await open(t, await pool.serve(), options) };
}

test('from the overview to a starved label, the round that passed it over, and a what-if that cures it', async (t) => {
  const { page, json } = await demo(t, 'starvation');
  assert.match(await page.locator('h1').innerText(), /\bf20 /);
  assert.match(await panel(page, 'Config changes').innerText(), /policy\.order=proportional/);

  await click(page.locator('tbody a'));
  const why = json('why', 'f20');
  assert.equal(await page.locator('h1').innerText(), 'label f20');
  assert.match(
    await page.locator('.figures').innerText(),
    new RegExp(`turn[^]*Passed over\\s+${why.passed_over}\\b`),
  );
  assert.match(await panel(page, 'Who got the room instead').innerText(), /precise/);
  const share = Math.round(why.scene.holders[0].share * 100);
  assert.match(
    await panel(page, 'Who held the capacity').innerText(),
    new RegExp(`On average over[^]*precise[^]*\\b${share}%`),
  );

  await click(panel(page, 'rounds that passed it over').getByRole('link'));
  const [pass] = why.passes;
  assert.equal(await page.locator('h1').innerText(), `round r${pass.round}`);
  assert.match(
    await panel(page, 'What it decided').innerText(),
    new RegExp(`g${pass.grant} ${pass.label}`),
  );
  assert.match(await panel(page, 'What it left waiting').innerText(), /f20/);

  await click(panel(page, 'What would have cured it').locator('tbody a'));
  assert.equal(await page.locator('#set').inputValue(), 'policy.order=fair');
  const row = panel(page, 'By label').getByRole('row', { name: /f20/ });
  assert.equal(await row.getByRole('img', { name: 'shorter' }).count(), 3);
  const { recorded, runs } = json('replay', '--set', 'policy.order=fair');
  assert.ok(
    runs[0].measures.labels.f20.longest_starvation_s * 4 < recorded.labels.f20.longest_starvation_s,
  );

  const before = await page.locator('main').innerText();
  await page.reload();
  await drawn(page);
  assert.equal(await page.locator('main').innerText(), before, 'the address holds the whole view');
});

test('a chart picks a moment and zooms, by pointer and by keyboard', async (t) => {
  const { page, json } = await demo(t, 'starvation');
  const param = (/** @type {string} */ name) =>
    new URLSearchParams(page.url().split('?')[1]).get(name) ?? assert.fail(page.url());
  const chart = page.getByRole('slider', { name: 'units waiting' });
  await click(chart);
  const first = param('at');
  const f20 = json('list', 'labels', '--at', first).find(
    (/** @type {{name: string}} */ it) => it.name === 'f20',
  );
  const cells = await panel(page, /^The pool at/)
    .getByRole('row', { name: /f20/ })
    .getByRole('cell')
    .allInnerTexts();
  assert.ok(f20.waiting > 0 && cells.includes(`${f20.waiting}`), `${cells}`);

  for (const key of ['PageUp', 'Enter']) await page.keyboard.press(key);
  await drawn(page);
  assert.ok(param('at') < first);
  assert.match((await chart.getAttribute('aria-valuetext')) ?? '', /precise \d/);

  const box = (await chart.boundingBox()) ?? assert.fail();
  await page.mouse.move(box.x + box.width * 0.4, box.y + 50);
  await page.mouse.down();
  await page.mouse.move(box.x + box.width * 0.6, box.y + 50, { steps: 4 });
  await page.mouse.up();
  await drawn(page);
  const hours = (Date.parse(param('until')) - Date.parse(param('since'))) / 3600e3;
  assert.ok(hours > 3 && hours < 4, `a fifth of the demo is not ${hours} hours`);
});

test('a grant shows its filters and what each weigher gave', async (t) => {
  const { page, json } = await demo(t, 'weighers');
  const explanation = json('explain', 'g1');
  await page.keyboard.press('/');
  await page.keyboard.type('g1\n');
  await drawn(page);
  assert.match(
    await panel(page, 'Filters').innerText(),
    new RegExp(`passed every filter\\s+${explanation.passed}`),
  );
  assert.match(
    await panel(page, 'The leading hosts').locator('tbody tr').first().innerText(),
    new RegExp(explanation.winner),
  );
  assert.ok(
    (await panel(page, 'What each weigher gave').innerText()).includes(
      `${explanation.decided_by} (decided)`,
    ),
  );
});

test('the quota tree has each group, with what it is entitled to and uses', async (t) => {
  const { page, json } = await demo(t, 'quotas');
  await click(page.getByRole('link', { name: 'Groups' }));
  /** @type {import('../../src/web/page/answers.js').Standing[]} */
  const groups = json('list', 'groups');
  const [resource] = Object.keys(groups[0].entitled);
  const rows = await panel(page, 'The quota tree').locator('tbody tr').allInnerTexts();
  assert.deepEqual(
    rows.map((row) => row.trim().split(/\s+/).slice(0, 3)),
    groups.map((it) => [it.name || '(root)', `${it.entitled[resource]}`, `${it.in_use[resource]}`]),
  );
});

test('the SQL console runs the cookbook, cannot write, and gives CSV that is safe to open', async (t) => {
  const { page, pool } = await demo(t, 'starvation');
  await visit(page, '#/sql');
  await click(panel(page, 'Cookbook').getByRole('link'));
  assert.match(await page.locator('#query').inputValue(), /select/i);
  assert.equal(await page.getByRole('alert').count(), 0);

  const run = async (/** @type {string} */ query) => {
    await page.locator('#query').fill(query);
    await click(page.getByRole('button', { name: 'Run' }));
  };
  await run('delete from events');
  assert.match(await page.getByRole('alert').innerText(), /can only read/);

  const query = `select '=1+1' as "@sum", -2 as n, 'a,"b"' as text, null as none, count(*) from grants`;
  await run(query);
  const download = page.waitForEvent('download');
  await page.getByRole('button', { name: 'Download CSV' }).click();
  assert.equal(
    readFileSync(await (await download).path(), 'utf8'),
    pool.run('sql', query, '-o', 'csv'),
  );
});

test('no view is wider than a narrow window, and each that cannot be shown says why', async (t) => {
  const { page } = await demo(t, 'starvation', { viewport: { width: 380, height: 700 } });
  const views = [
    '',
    'label/f20',
    'user/ci',
    'demand/90',
    'explain/d90',
    'round/60',
    'grant/20',
    'groups',
    'log',
    'what-if?set=policy.order%3Dfifo,fair',
    'sql?query=select+*+from+grants',
  ];
  for (const view of views) {
    await visit(page, `#/${view}`);
    assert.equal(await page.getByRole('alert').count(), 0, view);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 380, view);
  }
  for (const [view, message] of [
    ['label/f21', /no label `f21`[^]*did you mean f20/],
    ['round/99999', /no round r99999/],
    ['?at=teatime', /teatime/],
    ['what-if?set=policy.order%3Dfare', /fare/],
    ['constructor/%', /no such page/],
  ]) {
    await visit(page, `#/${view}`);
    assert.match(await page.getByRole('alert').first().innerText(), new RegExp(message));
  }
});
