// Shows facts: in the tooltip, and with links and source lines in the details.

import { byId, make, swatch } from 'viewer/dom.js';
import { inspect } from 'viewer/inspect.js';
import { leadTo } from 'viewer/layout.js';
import { view } from 'viewer/state.js';
import { isServed } from 'viewer/store.js';
import { outline } from 'viewer/timeline.js';

/** @param {Facts[]} all */
export function elementsOf(all) {
  return all.flatMap(({ title, colour, rows }) => {
    const cells = rows.flatMap(([name, value, target]) => [
      make('dt', {}, name),
      make('dd', {}, target ? leadTo(make('a', {}, value), target) : value),
    ]);
    return [make('h3', {}, colour ? swatch(colour) : '', title), make('dl', {}, ...cells)];
  });
}

/**
 * Only `rtrace view` has the sources, since a page is made to be passed on.
 * @param {string | null | undefined} position
 */
async function sourceLines(position) {
  const [, file, line] = /^(.*):(\d+)$/.exec(position ?? '') ?? [];
  if (!file || !isServed) return [];
  /** @type {[number, string][]} */
  const lines = await (await fetch(`source?${new URLSearchParams({ file, line })}`)).json();
  const element = (/** @type {[number, string]} */ [number, text]) =>
    make(number === +line ? 'mark' : 'span', {}, `${String(number).padStart(4)}  ${text}`);
  return lines.length
    ? [make('h3', {}, `${file.split('/').at(-1)}:${line}`), make('pre', { tabIndex: 0 }, ...lines.map(element))]
    : [];
}

export async function showDetails() {
  const { spot } = view;
  const inspected = spot && (await inspect(spot));
  if (spot !== view.spot && JSON.stringify(spot) !== JSON.stringify(view.spot)) return;
  outline(inspected);
  const hint = spot ? 'Nothing is known here.' : 'Click a finding, or a block in the timeline.';
  const elements = inspected ? elementsOf(inspected.facts) : [make('p', { className: 'note' }, hint)];
  byId('details').replaceChildren(...elements);
  byId('summary').hidden = Boolean(inspected);
  const lines = await sourceLines(inspected?.source);
  if (elements[0].isConnected) byId('details').append(...lines);
}
