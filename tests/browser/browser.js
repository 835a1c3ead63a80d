// Starting Chromium, and waiting for the page.

import assert from 'node:assert/strict';
import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { chromium } from 'playwright-core';

/** @import { Page } from 'playwright-core' */

function findChromium() {
  const folders = (process.env.PATH ?? '').split(delimiter);
  const paths = ['chromium', 'chromium-browser', 'google-chrome'].flatMap((name) =>
    folders.map((folder) => join(folder, name)),
  );
  return (
    process.env.CHROMIUM ??
    paths.find(existsSync) ??
    assert.fail('put chromium on PATH, or name it in CHROMIUM')
  );
}

export function launch() {
  return chromium.launch({
    executablePath: findChromium(),
    // Chromium does not start as root with its sandbox.
    chromiumSandbox: process.getuid?.() !== 0,
    args: ['--disable-gpu', '--disable-quic'],
  });
}

/**
 * Waits until all of the view is there.
 * @param {Page} page
 */
export async function drawn(page) {
  // A changed address is noticed in a task of its own.
  await page.evaluate(
    () => new Promise((resume) => requestAnimationFrame(() => setTimeout(resume))),
  );
  await page.waitForFunction(() =>
    document.querySelector('main:not([data-drawing], :empty, :has([aria-busy]))'),
  );
}
