// The view, which is kept in the URL so that it can be bookmarked and sent.

import { clamp } from 'viewer/format.js';
import { locations, processes } from 'viewer/model.js';
import { description } from 'viewer/store.js';

const MIN_NANOSECONDS = 20;
/** Browsers limit how often the URL may change. */
const URL_DELAY = 150;

/** @type {Span} */
export const whole = [description.span[0], Math.max(description.span[1], description.span[0] + MIN_NANOSECONDS)];

/** @returns {View} */
function fromUrl() {
  const all = new URLSearchParams(location.hash.slice(1));
  const list = (/** @type {string} */ name) => all.get(name)?.split(',').filter(Boolean) ?? [];
  const numbers = (/** @type {string} */ name, /** @type {number} */ length) => {
    const own = list(name).map(Number);
    return own.length === length && own.every(Number.isFinite) ? /** @type {[number, number]} */ (own) : null;
  };
  const spot = /** @type {number[] | null} */ (numbers('at', 3));
  return {
    time: numbers('time', 2) ?? description.focus ?? whole,
    rows: numbers('rows', 2) ?? [0, 1],
    selection: numbers('selection', 2),
    ranks: all.get('ranks') ?? '',
    spot: spot && locations[spot[0]] ? { location: spot[0], time: spot[1], lane: Math.round(spot[2]) } : null,
    search: all.get('search') ?? '',
    folded: list('folded'),
    toggled: list('toggled'),
  };
}

/** @param {View} view */
export function urlOf({ time, rows, selection, ranks, spot, search, folded, toggled }) {
  const all = {
    time: time.map(Math.round),
    rows: rows[1] < 1 ? rows.map((share) => +share.toPrecision(7)) : '',
    selection: selection?.map(Math.round),
    ranks,
    at: spot && [spot.location, +spot.time.toFixed(1), spot.lane],
    search,
    folded,
    toggled,
  };
  const pairs = Object.entries(all).map(([name, value]) => [name, String(value ?? '')]);
  return `#${new URLSearchParams(pairs.filter(([, value]) => value))}`.replaceAll('%2C', ',');
}

/**
 * @param {View} view
 * @returns {View}
 */
export function withinLimits(view) {
  const length = clamp(view.time[1] - view.time[0], MIN_NANOSECONDS, whole[1] - whole[0]);
  const start = clamp((view.time[0] + view.time[1] - length) / 2, whole[0], whole[1] - length);
  const share = clamp(view.rows[1], 1e-6, 1);
  return { ...view, time: [start, start + length], rows: [clamp(view.rows[0], 0, 1 - share), share] };
}

export let view = withinLimits(fromUrl());

/** @type {{ inputs: (view: View) => unknown, known: string, update: () => unknown }[]} */
const watchers = [];
let urlTimer = 0;

/**
 * Calls `update` now, and whenever the inputs have changed.
 * @param {(view: View) => unknown} inputs
 * @param {() => unknown} update
 */
export function watch(inputs, update) {
  watchers.push({ inputs, known: JSON.stringify(inputs(view)), update });
  update();
}

/** @param {boolean} isForced The window's size or theme has changed. */
export function notify(isForced) {
  for (const watcher of watchers) {
    const inputs = JSON.stringify(watcher.inputs(view));
    if (inputs !== watcher.known || isForced) watcher.update();
    watcher.known = inputs;
  }
}

/** @param {Partial<View>} changes */
export function change(changes) {
  view = withinLimits({ ...view, ...changes });
  clearTimeout(urlTimer);
  urlTimer = setTimeout(() => history.replaceState(null, '', urlOf(view)), URL_DELAY);
  notify(false);
}

addEventListener('hashchange', () => change(fromUrl()));

/**
 * Adds an entry to a list of the view, or removes it.
 * @param {'folded' | 'toggled'} list
 * @param {string} entry
 */
export function toggle(list, entry) {
  change({
    [list]: view[list].includes(entry) ? view[list].filter((other) => other !== entry) : [...view[list], entry],
  });
}

/**
 * @param {string} name Of an overlay or a panel.
 * @param {boolean} isDefault
 */
export function isOn(name, isDefault = true) {
  return view.toggled.includes(name) !== isDefault;
}

/**
 * For each process, whether a list such as `0,8-15` has it. `null` if the text is no such list.
 * @param {string} text
 */
export function parseRanks(text) {
  const ranges = text.split(',').map((part) => /^\s*(\d+)\s*(?:-\s*(\d+)\s*)?$/.exec(part));
  if (ranges.includes(null)) return null;
  return processes.map((_, process) =>
    ranges.some((range) => range && +range[1] <= process && process <= +(range[2] ?? range[1])),
  );
}
