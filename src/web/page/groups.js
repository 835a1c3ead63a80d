// The quota tree: what each group is entitled to, against what it uses.

import { ask, report } from './ask.js';
import { h, select, styled } from './dom.js';
import { groupName, percent, quantity } from './format.js';
import { bar, legend } from './marks.js';
import { empty, later, section } from './panel.js';
import { go, here, named } from './route.js';
import { when } from './scope.js';
import { table } from './table.js';
import { usage } from './usage.js';

/** @import { Standing } from './answers.js' */
/** @import { Scope } from './scope.js' */

/** @param {Scope} scope */
export function groups(scope) {
  return [h('h1', 'unseen', 'Groups'), tree(scope), usage(scope, 'group')];
}

/**
 * @param {Scope} scope
 * @param {string} [chosen] The group to stand out.
 */
export function tree(scope, chosen) {
  const content = later('Sharing out', async () => {
    const all = await ask('groups', { at: scope.params.at });
    const names = Object.keys(all[0]?.in_use ?? {});
    if (all.length < 2 || names.length === 0)
      return empty('No groups are declared, so all demands share the root.');
    const divided = Object.keys(all[0].entitled);
    const resource =
      [scope.params.resource ?? '', ...divided, ...names].find((it) => names.includes(it)) ?? '';
    const whole = Math.max(
      ...[all[0].quota, all[0].entitled, all[0].in_use].map((it) => it[resource] ?? 0),
    );
    const cell = (/** @type {Record<string, number>} */ amounts) =>
      resource in amounts && quantity(resource, amounts[resource]);
    const name = (/** @type {Standing} */ it) => {
      const text = h(
        it.name === chosen ? 'strong' : 'span',
        '',
        named('group', it.name) ?? groupName(it.name),
      );
      return styled(text, { 'margin-left': `${1.1 * it.depth}em` });
    };
    const use = (/** @type {Standing} */ it) =>
      bar(
        [
          [it.in_use[resource], 'in-use'],
          [it.waiting[resource], 'wanted'],
        ],
        whole,
        it.entitled[resource],
      );
    return [
      !report &&
        names.length > 1 &&
        h(
          'div',
          'tools',
          select('Resource of the tree', names, resource, (it) => go(here({ resource: it }))),
        ),
      legend([
        [`${resource} in use`, 'in-use'],
        ['waiting', 'wanted'],
        ['entitled', 'key-notch'],
      ]),
      table(
        all,
        [
          ['Group', name],
          ['*', use],
          ['>Entitled?', (it) => cell(it.entitled)],
          ['>In use', (it) => cell(it.in_use)],
          ['>Waiting', (it) => cell(it.waiting)],
          ['>Quota?', (it) => cell(it.quota)],
          ['>Cap?', (it) => cell(it.cap)],
          ['>Borrowed?', (it) => it.borrowed[resource] > 0 && cell(it.borrowed)],
          ['>Recent use?', (it) => it.recent_use > 0 && percent(it.recent_use)],
        ],
        Math.max(30, all.findIndex((it) => it.name === chosen) + 5),
      ),
      h(
        'p',
        'note',
        'Each row takes in the groups under it. Entitled is what it would have if the pool were shared out afresh.',
      ),
    ];
  });
  return section(`The quota tree ${when(scope)}`, content);
}
