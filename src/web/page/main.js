// Shows the view that the address names, and keeps it up to date.

import { Failure, forget, report, signIn } from './ask.js';
import { fill, h } from './dom.js';
import { log } from './events.js';
import { buildFrame, main, tellReachable, tokenForm, updateFrame } from './frame.js';
import { groups } from './groups.js';
import { follow } from './live.js';
import { overview } from './overview.js';
import { failure, settled } from './panel.js';
import { placement } from './placement.js';
import { round } from './round.js';
import { current, exists, here, href } from './route.js';
import { momentControl, scopeOf, windowControl } from './scope.js';
import { sql } from './sql.js';
import { subject } from './subject.js';
import { whatIf } from './what-if.js';

/** @import { Child } from './dom.js' */
/** @import { Scope } from './scope.js' */
/**
 * @typedef {object} View
 * @property {(scope: Scope) => Child} draw
 * @property {((scope: Scope) => Child)[]} controls
 * @property {boolean} follows Whether it is drawn again as the log grows.
 */

const BOTH = [windowControl, momentControl];
/** @type {View} */
const SUBJECT = { draw: subject, controls: BOTH, follows: true };
/** @type {Map<string, View>} */
const VIEWS = new Map([
  ['', { draw: overview, controls: BOTH, follows: true }],
  ['label', SUBJECT],
  ['group', SUBJECT],
  ['user', SUBJECT],
  ['why', SUBJECT],
  ['demand', { ...SUBJECT, controls: [] }],
  ['groups', { draw: groups, controls: BOTH, follows: true }],
  ['log', { draw: log, controls: [momentControl], follows: true }],
  ['round', { draw: round, controls: [], follows: false }],
  ['grant', { draw: placement, controls: [], follows: false }],
  ['explain', { draw: placement, controls: [momentControl], follows: false }],
  ['what-if', { draw: whatIf, controls: [windowControl], follows: false }],
  ['sql', { draw: sql, controls: [momentControl], follows: false }],
]);

/** How long the old view stays while the new one loads, so that a quick one never flickers. */
const GRACE = 150;

/** @type {Scope | undefined} */
let shown;
let turn = 0;

/** @param {boolean} quietly Whether to keep the old view until all of the new one is there. */
async function draw(quietly = false) {
  const [mine, route] = [++turn, current()];
  const view = exists(route.view, route.name, route.params) ? VIEWS.get(route.view) : undefined;
  const page = h('div', 'view');
  /** @type {Scope | undefined} */
  let scope;
  main.toggleAttribute('data-drawing', !quietly);
  try {
    if (!view) throw new Failure({ code: 'not-found', message: 'there is no such page' });
    const it = (scope = await scopeOf(route));
    fill(
      page,
      !report &&
        view.controls.length > 0 &&
        h(
          'div',
          'controls',
          view.controls.map((control) => control(it)),
        ),
      view.draw(it),
    );
  } catch (error) {
    const isLocked = error instanceof Failure && error.code === 'unauthenticated';
    const wayOut =
      route.params.at &&
      h('p', '', h('a', { href: here({ at: null }) }, 'Show the latest instead'));
    fill(
      page,
      isLocked
        ? tokenForm(error.message, () => draw())
        : h(
            'section',
            'panel',
            failure(error, () => draw()),
            wayOut,
          ),
    );
  }
  const isSame = shown?.view === route.view && shown.name === route.name;
  const grace = new Promise((resume) => setTimeout(resume, isSame ? 4 * GRACE : GRACE));
  await (quietly ? settled(page) : Promise.race([settled(page), grace]));
  if (mine !== turn || (quietly && (!scope || isInUse()))) return;

  const key = keyOf(document.activeElement);
  const isFirst = !main.firstChild;
  fill(main, page).removeAttribute('data-drawing');
  updateFrame(route.view, scope?.head);
  document.title = `${[route.view || 'overview', route.name].join(' ').trim()} · fairlog`;
  shown = scope;
  if (isSame) {
    const again =
      key && [...document.querySelectorAll('a, [data-key], [id]')].find((it) => keyOf(it) === key);
    if (again instanceof HTMLElement) again.focus({ preventScroll: true });
  } else if (!isFirst) {
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
}

/**
 * What tells an element from the others when the view is drawn again.
 * @param {Element | null} element
 */
function keyOf(element) {
  return (
    element?.getAttribute('data-key') ??
    (element?.id || (element?.matches('a') && element.textContent))
  );
}

/** Whether drawing again would take something from under the reader's hands. */
function isInUse() {
  const held = 'input:focus, select:focus, .area:hover, .area:focus-visible, .more[data-used]';
  return main.querySelector(held) !== null || getSelection()?.isCollapsed === false;
}

/** A token comes in the fragment, which no server logs, and leaves the address at once. */
function takeToken() {
  const { token, at } = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  if (!token || report) return;
  signIn(token);
  history.replaceState(null, '', href('', '', { at }));
}

async function refresh() {
  if (!shown || !VIEWS.get(shown.view)?.follows || main.hasAttribute('data-drawing') || isInUse())
    return;
  await settled(main);
  forget();
  await draw(true);
}

buildFrame();
addEventListener('hashchange', () => {
  takeToken();
  draw();
});
takeToken();
draw();
if (!report) follow(() => shown?.head, refresh, tellReachable);
