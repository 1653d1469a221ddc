// The panels below the rows, on the same time axis: StarVZ's figures for tasks, and the counters.

import { BUCKETS, isLeaf, valueOfPicture, valueOfRecord } from 'viewer/blocks.js';
import { lineColour } from 'viewer/colours.js';
import { byId, clearCanvas, css, fitted, make, themed } from 'viewer/dom.js';
import { brief, clamp, percent } from 'viewer/format.js';
import { timeAt, xOf } from 'viewer/layout.js';
import { locationName, locations } from 'viewer/model.js';
import { isOn, parseRanks, toggle, view, watch } from 'viewer/state.js';
import { description } from 'viewer/store.js';
import { records } from 'viewer/tracks.js';

const HEIGHT = 54;
const MAX_LINES = 16;
const DEFAULT_COUNTERS = 2;

/** @typedef {{ key: string, name: string, isDefault: boolean, format: (value: number) => string, lines: [number | null, Link][] }} Panel */

/** @type {Panel[]} */
const panels = [
  ['idle', 'idle workers'],
  ['ready', 'ready tasks'],
  ['submitted', 'submitted tasks'],
].flatMap(([key, name]) => {
  const root = description.tracks[key];
  return root ? [{ key, name, isDefault: true, format: key === 'idle' ? percent : brief, lines: [[null, root]] }] : [];
});
const counters = description.counters.flatMap(({ name, unit }, counter) => {
  const lines = locations.flatMap(({ counters }, location) =>
    counters[counter] ? [/** @type {[number, Link]} */ ([location, counters[counter]])] : [],
  );
  const format = (/** @type {number} */ value) => `${brief(value)} ${unit === '#' ? '' : unit}`.trim();
  return lines.length ? [{ key: `counter${counter}`, name, format, lines }] : [];
});
panels.push(...counters.map((panel, nth) => ({ ...panel, isDefault: nth < DEFAULT_COUNTERS })));

/**
 * The panels that are switched on, each with the lines of the selected ranks that are in view.
 * @param {Frame} frame
 */
function inView({ rows, visible }) {
  const [selected, first, last] = [parseRanks(view.ranks), visible[0]?.location, visible.at(-1)?.location ?? 0];
  const isWanted = (/** @type {number | null} */ location) =>
    location === null ||
    (selected ? selected[locations[location].process] : !rows.has(location) || (first <= location && location <= last));
  return panels
    .filter(({ key, isDefault }) => isOn(key, isDefault))
    .map((panel) => {
      const lines = panel.lines.filter(([location]) => isWanted(location));
      return { ...panel, lines: lines.slice(0, MAX_LINES), isPartial: lines.length > MAX_LINES };
    });
}

/**
 * @param {import('viewer/tracks.js').Collector} collector
 * @param {Frame} frame
 */
export function collectPanels(collector, frame) {
  const bucket = (frame.time[1] - frame.time[0]) / frame.width;
  return inView(frame).map((panel) => ({
    ...panel,
    pieces: panel.lines.map(([, root]) => collector.cover(root, frame.time, bucket)),
  }));
}

/**
 * The least and the greatest value in each column of pixels.
 * @param {Frame} frame
 * @param {Piece[]} pieces
 */
function extremes(frame, pieces) {
  const [least, greatest] = [Infinity, -Infinity].map((value) => new Float64Array(frame.width).fill(value));
  const add = (/** @type {number} */ start, /** @type {number} */ end, /** @type {number} */ value) => {
    const right = Math.min(frame.width - 1, xOf(frame, end) - frame.left);
    for (let x = Math.max(0, Math.floor(xOf(frame, start) - frame.left)); x <= right && Number.isFinite(value); x++) {
      [least[x], greatest[x]] = [Math.min(least[x], value), Math.max(greatest[x], value)];
    }
  };
  for (const { link, block, span } of pieces) {
    const length = (link[1] - link[0]) / BUCKETS;
    if (isLeaf(link))
      block[0].forEach((start, nth) => add(start, block[1][nth], valueOfRecord(block[2][nth], block[3][nth])));
    else
      block[6].forEach((bucket, nth) =>
        add(
          Math.max(span[0], link[0] + bucket * length),
          Math.min(span[1], link[0] + (bucket + 1) * length),
          valueOfPicture(block[8][nth]),
        ),
      );
  }
  return { least, greatest };
}

/**
 * @param {Frame} frame
 * @param {ReturnType<typeof collectPanels>} all
 */
export function drawPanels(frame, all) {
  const context = clearCanvas('panels', HEIGHT * all.length);
  all.forEach(({ key, name, format, pieces, isPartial }, nth) => {
    const [top, bottom] = [nth * HEIGHT + 8, (nth + 1) * HEIGHT - 2];
    const lines = pieces.map((own) => extremes(frame, own));
    const low = Math.min(0, ...lines.map(({ least }) => Math.min(...least)));
    const high = Math.max(key === 'idle' ? 1 : low, ...lines.map(({ greatest }) => Math.max(...greatest)));
    const yOf = (/** @type {number} */ value) => bottom - ((value - low) / (high - low || 1)) * (bottom - top);
    context.fillStyle = themed('line');
    context.fillRect(frame.left, bottom, frame.width, 1);
    lines.forEach(({ least, greatest }, line) => {
      context.fillStyle = css(lineColour(line));
      greatest.forEach((value, x) => {
        if (value < least[x]) return;
        context.globalAlpha = lines.length === 1 ? 0.25 : 0;
        context.fillRect(frame.left + x, yOf(value), 1, yOf(0) - yOf(value));
        context.globalAlpha = clamp(6 / (yOf(least[x]) - yOf(value)), 0.55, 1);
        context.fillRect(frame.left + x, yOf(value) - 0.75, 1, yOf(least[x]) - yOf(value) + 1.5);
      });
    });
    [context.globalAlpha, context.fillStyle, context.font] = [1, themed('text'), '12px system-ui, sans-serif'];
    context.fillText(fitted(context, name, frame.left - 8), 0, top + 10);
    [context.fillStyle, context.font] = [themed('faint'), '11px system-ui, sans-serif'];
    context.fillText(`${format(low)} to ${format(high)}`, 0, top + 25, frame.left - 8);
    if (isPartial) context.fillText(`first ${MAX_LINES} threads`, 0, top + 38, frame.left - 8);
  });
}

/**
 * @param {Frame} frame
 * @param {number} x
 * @param {number} y
 * @returns {Promise<Facts[]>}
 */
export async function valuesAt(frame, x, y) {
  const [panel, time] = [inView(frame)[Math.floor(y / HEIGHT)], timeAt(frame, x)];
  if (!panel || x < frame.left) return [];
  /** @type {Facts['rows']} */
  const rows = [];
  for (const [location, root] of panel.lines) {
    const record = (await records(root, [time, time]))?.at(-1);
    if (record)
      rows.push([
        location === null ? 'now' : locationName(location),
        panel.format(valueOfRecord(record[2], record[3])),
      ]);
  }
  return [{ title: panel.name, rows }];
}

export function showPanelChoices() {
  const buttons = panels.map(({ key, name }) => make('button', { onclick: () => toggle('toggled', key) }, name));
  byId('panel-choices').replaceChildren(...buttons.map((button) => make('li', {}, button)));
  watch(
    ({ toggled }) => toggled,
    () => panels.forEach(({ key, isDefault }, nth) => (buttons[nth].ariaPressed = String(isOn(key, isDefault)))),
  );
}
