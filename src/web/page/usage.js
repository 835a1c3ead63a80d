// The charts of use and waiting.

import { ask, report } from './ask.js';
import { h, select } from './dom.js';
import { groupName, isBytes, number, quantity, span, time } from './format.js';
import { empty, later, section } from './panel.js';
import { plot } from './plot.js';
import { go, here, named } from './route.js';

/** @import { Scope } from './scope.js' */

/**
 * @param {Scope} scope
 * @param {'label' | 'group'} usual What to stack by, unless another was chosen.
 * @param {string} [keep] The label or group that must have a band of its own.
 */
export function usage(scope, usual, keep) {
  const by = scope.params.by === 'group' || scope.params.by === 'label' ? scope.params.by : usual;
  const query = {
    ...scope.window,
    by,
    keep: by === usual ? keep : null,
    resource: scope.params.resource,
  };
  const content = later('Drawing', async () => {
    const chart = await ask('timeline', query);
    if (chart.bands.length === 0)
      return empty('Nothing was used and nothing waited in this window.');
    const { since, until, resource } = chart;
    const flags = chart.marks.map(({ at, seq, text }) => ({ at, text, moment: `e${seq}` }));
    const shared = { since, until, flags, cursor: scope.params.at && scope.then.at };
    const series = (/** @type {'used' | 'waiting'} */ figure) =>
      chart.bands.map((band, place) => ({
        name: band.name === null ? 'all others' : groupName(band.name),
        link: named(by, band.name),
        paint: band.name === null ? 'band-others' : `band-${place}`,
        values: band[figure],
      }));
    const width = span((Date.parse(until) - Date.parse(since)) / 1000 / chart.capacity.length);
    const method = chart.sampled
      ? `Sampled about every ${width}; zoom in for exact means.`
      : `Means over ${width}.`;
    const format = (/** @type {number} */ amount) => quantity(resource, amount);
    return [
      !report &&
        h(
          'div',
          'tools',
          chart.resources.length > 1 &&
            select('Resource', chart.resources, resource, (it) => go(here({ resource: it }))),
          select(
            'Stack by',
            [
              ['label', 'by label'],
              ['group', 'by group'],
            ],
            by,
            (it) => go(here({ by: it })),
          ),
        ),
      resource !== '' &&
        plot({
          ...shared,
          title: `${resource} taken`,
          series: series('used'),
          format,
          capacity: chart.capacity,
          binary: isBytes(resource),
        }),
      plot({
        ...shared,
        title: 'units waiting',
        series: series('waiting'),
        format: number,
        top: 1,
      }),
      h(
        'p',
        'note',
        `${time(since)} to ${time(until)} UTC. ${method}`,
        !report && ' Click for the state then; drag to zoom.',
      ),
    ];
  });
  return section('Use and waiting', content);
}
