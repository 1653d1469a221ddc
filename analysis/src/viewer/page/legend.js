// The legend: the codes that take most time, or those that the search matches. A click searches for one.

import { palette } from 'viewer/colours.js';
import { byId, make, swatch } from 'viewer/dom.js';
import { count } from 'viewer/format.js';
import { BLOCKED, WAITING, codes, locations, nameOf, ranked } from 'viewer/model.js';
import { matcher } from 'viewer/search.js';
import { change, view } from 'viewer/state.js';
import { description } from 'viewer/store.js';

const MAX_ENTRIES = 14;

const has = (/** @type {string} */ track) => locations.some(({ tracks }) => tracks[track]);
const states = [...(has('waits') ? [WAITING] : []), ...(description.hasBlocked ? [BLOCKED] : [])];

export function showLegend() {
  const [colours, matches] = [palette(), matcher(view.search)];
  // A function that is both traced and sampled has one entry.
  const all = [
    ...new Map([...states, ...ranked].filter((code) => matches?.(code) ?? true).map((code) => [nameOf(code), code])),
  ];
  const entries = all.slice(0, MAX_ENTRIES).map(([name, code]) => {
    const onclick = () => change({ search: view.search === name ? '' : name });
    return make(
      'li',
      {},
      make('button', { onclick, title: codes[code]?.fullName ?? name }, swatch(colours[code]), name),
    );
  });
  const rest =
    all.length > MAX_ENTRIES
      ? `and ${count(all.length - MAX_ENTRIES)} more, which the search finds`
      : all.length
        ? ''
        : 'No name matches.';
  byId('legend').replaceChildren(...entries, make('li', {}, make('span', { className: 'note' }, rest)));
}
