// The profile of the selection, as a table that can be sorted.

import { palette } from 'viewer/colours.js';
import { byId, make, swatch } from 'viewer/dom.js';
import { count, duration } from 'viewer/format.js';
import { codes, locationName, outwards } from 'viewer/model.js';
import { matcher } from 'viewer/search.js';
import { view } from 'viewer/state.js';

const MAX_ROWS = 200;

/** @typedef {{ code: number, name: string, own: number, waiting: number, inclusive: number, count: number, most: number }} Line */

/** @type {Exclude<keyof Line, 'code'>} */
let order = 'own';
/** @type {import('viewer/selection.js').Tree | null} */
let shown = null;

/** @param {import('viewer/selection.js').Tree} tree */
function linesOf(tree) {
  /** @type {Map<number, Line>} */
  const lines = new Map();
  const lineOf = (/** @type {number} */ code) => {
    const line = lines.get(code) ?? {
      code,
      name: codes[code].name,
      own: 0,
      waiting: 0,
      inclusive: 0,
      count: 0,
      most: tree.most.get(code)?.[0] ?? 0,
    };
    lines.set(code, line);
    return line;
  };
  tree.own.forEach((time, node) => {
    if (!time && !tree.counts[node]) return;
    const line = lineOf(tree.codes[node]);
    [line.own, line.waiting, line.count] = [
      line.own + time,
      line.waiting + tree.waiting[node],
      line.count + tree.counts[node],
    ];
    // A recursive function counts once.
    new Set(outwards(tree, node).map((outer) => tree.codes[outer])).forEach((code) => (lineOf(code).inclusive += time));
  });
  return [...lines.values()];
}

/** @param {import('viewer/selection.js').Tree | null} tree By default, the one that is shown already. */
export function showProfile(tree = shown) {
  if (!(shown = tree) || !tree) return;
  const [colours, matches, key] = [palette(), matcher(view.search), order];
  const lines = linesOf(tree).filter(({ code }) => matches?.(code) ?? true);
  const longest = lines.reduce((most, { own }) => Math.max(most, own), 1);
  lines.sort((one, other) => (key === 'name' ? one.name.localeCompare(other.name) : other[key] - one[key]));
  const mostOn = (/** @type {Line} */ { code, most }) =>
    most ? `${duration(most)} on ${locationName(tree.most.get(code)?.[1] ?? 0)}` : '';
  /** @type {[typeof order, string, (line: Line) => (Node | string)[]][]} */
  const all = [
    [
      'name',
      tree.isSampled ? 'function' : 'region',
      ({ code, name }) => [swatch(colours[code]), make('span', { title: codes[code].fullName ?? '' }, name)],
    ],
    ['own', 'exclusive', ({ own }) => [duration(own)]],
    ['waiting', 'of that waiting', ({ waiting }) => [waiting ? duration(waiting) : '']],
    ['inclusive', 'inclusive', ({ inclusive }) => [duration(inclusive)]],
    ['count', tree.isSampled ? 'samples' : 'calls', (line) => [count(line.count)]],
    ['most', 'most', (line) => [mostOn(line)]],
  ];
  const columns = all.filter(([key]) => key !== 'waiting' || lines.some(({ waiting }) => waiting));
  const header = columns.map(([key, title], nth) => {
    const onclick = () => {
      order = key;
      showProfile();
      byId('profile').querySelectorAll('button')[nth].focus();
    };
    return make(
      'th',
      { ariaSort: key !== order ? null : key === 'name' ? 'ascending' : 'descending' },
      make('button', { onclick }, title),
    );
  });
  const rows = lines.slice(0, MAX_ROWS).map((line) => {
    const row = make('tr', {}, ...columns.map(([, , cell]) => make('td', {}, ...cell(line))));
    row.style.setProperty('--share', `${(100 * line.own) / longest}%`);
    return row;
  });
  byId('profile').replaceChildren(make('tr', {}, ...header), ...rows);
  byId('profile-note').textContent =
    lines.length > MAX_ROWS
      ? `${count(lines.length - MAX_ROWS)} more rows are left out; sort or search to see them.`
      : '';
}
