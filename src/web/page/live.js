// Noticing that the log has grown.

import { post } from './ask.js';

/** The least time between two looks, in milliseconds. */
const PAUSE = 2000;
/** Ages go on growing while nothing happens, so a view goes stale after this long anyway. */
const STALE = 30_000;

/**
 * Asks only for the log's length, where the event stream would send every event to a page that
 * needs none of them. A view that is slow to draw is drawn less often, so that an open tab never
 * keeps a server busy.
 * @param {() => import('./answers.js').Overview | undefined} shown The end of the log as it is drawn.
 * @param {() => Promise<void>} refresh
 * @param {(reachable: boolean) => void} tell
 */
export async function follow(shown, refresh, tell) {
  for (let pause = PAUSE, drawnAt = Date.now(); ;) {
    await new Promise((resume) => setTimeout(resume, pause));
    const head = shown();
    if (document.hidden || !head) continue;
    const start = Date.now();
    const end = await post('log', { since: '0s' }).catch(() => null);
    tell(end !== null);
    if (end && (end.seq !== head.seq || (head.mode === 'live' && start - drawnAt > STALE))) {
      await refresh();
      drawnAt = Date.now();
    }
    pause = Math.max(PAUSE, 10 * (Date.now() - start));
  }
}
