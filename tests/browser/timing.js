// Prints how long each view takes to load in a new tab: `node timing.js LINK`, with a link from
// `fairlog ui`.

import { drawn, launch } from './browser.js';

const RUNS = 5;
const link = process.argv[2];
const browser = await launch();
const page = await browser.newPage();
await page.goto(link);
await drawn(page);

const worst = await page.locator('tbody a').first().getAttribute('href');
const events = await page.locator('.store').innerText();
await page.evaluate((hash) => (location.hash = hash ?? ''), worst);
await drawn(page);
const first = (/** @type {string} */ view) =>
  page.locator(`a[href^="#/${view}/"]`).first().getAttribute('href');
const numbered = await Promise.all(['demand', 'round', 'grant'].map(first));

console.log(`${events}; the median of ${RUNS} loads`);
for (const hash of [
  '#/',
  worst,
  ...numbered,
  '#/groups',
  '#/log',
  '#/what-if',
  '#/sql',
  '#/?since=start',
]) {
  const times = [];
  for (let run = 0; run < RUNS; run++) {
    await page.goto('about:blank');
    const start = performance.now();
    await page.goto(new URL(hash ?? '', link).href);
    await drawn(page);
    times.push(performance.now() - start);
  }
  const median = times.sort((a, b) => a - b)[RUNS >> 1];
  console.log(`${median.toFixed(0).padStart(6)} ms  ${hash}`);
}
await browser.close();
