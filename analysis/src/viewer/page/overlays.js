// Draws what lies over the rows: messages, launches on GPUs, the critical path, outlying tasks, and what is selected.

import { isLeaf } from 'viewer/blocks.js';
import { Columns } from 'viewer/columns.js';
import { themed } from 'viewer/dom.js';
import { clamp } from 'viewer/format.js';
import { xOf } from 'viewer/layout.js';
import { depthOf, locations, pathOf } from 'viewer/model.js';
import { isOn, view } from 'viewer/state.js';
import { description } from 'viewer/store.js';
import { recordsIn } from 'viewer/tracks.js';

/** More arrows than this would hide the regions. */
const MAX_ARROWS = 600;
const MAX_ROWS_WITH_ARROWS = 300;
/** The critical path is simplified so that its parts are at least this many pixels long on average. */
const PATH_STEP = 14;

/** @typedef {import('viewer/tracks.js').Collector} Collector */

/**
 * The ends of the arrows in view by location, for those locations that have few enough.
 * @param {Collector} collector
 * @param {Frame} frame
 * @param {'messages' | 'launches'} track
 */
export function collectArrows(collector, { visible, time }, track) {
  /** @type {Map<number, number[][]>} */
  const all = new Map();
  for (const { location } of visible.length <= MAX_ROWS_WITH_ARROWS ? visible : []) {
    const leaves = collector.leaves(locations[location].tracks[track], time, 4);
    if (leaves) all.set(location, recordsIn(leaves, time));
  }
  return all;
}

/**
 * @param {Collector} collector
 * @param {Frame} frame
 */
export function collectMarks(collector, { time, width }) {
  const path = isOn('path') ? collector.cover(description.tracks.path, time, (time[1] - time[0]) / width) : [];
  return { path, outliers: collector.leaves(description.tracks.outliers, time, 64) };
}

/**
 * Where an arrow meets a row: low in the lane of the innermost region, clear of its label.
 * @param {Frame} frame
 * @param {Row} row
 * @param {number} time
 */
function yOf({ calls }, { location, top, height, lanes, laneHeight }, time) {
  if (!lanes) return top + height / 2;
  const leaf = calls?.get(location)?.findLast(({ link }) => isLeaf(link) && link[0] <= time && time <= link[1])?.block;
  // A message lies at the very start or end of its call, so the deeper of two neighbours is meant.
  const touching = leaf ? recordsIn([leaf], [time, time]) : [];
  const depth = Math.max(1, ...touching.map(([, , value]) => depthOf(pathOf(Math.floor(value / 2)))));
  return top + (Math.min(depth, lanes) - 0.3) * laneHeight;
}

/**
 * Adds a line to the present path. Canvases do not draw coordinates that lie very far outside.
 * @param {CanvasRenderingContext2D} context
 * @param {Frame} frame
 * @param {[time: number, location: number]} from
 * @param {[time: number, location: number]} to
 */
function addArrow(context, frame, from, to) {
  const [own, other] = [from, to].map(([, location]) => frame.rows.get(location));
  if (!own || !other) return;
  const [x0, x1, y0, y1] = [xOf(frame, from[0]), xOf(frame, to[0]), yOf(frame, own, from[0]), yOf(frame, other, to[0])];
  const [left, right] = [x0, x1].map((x) => clamp(x, -1e4, 1e4));
  const yAt = (/** @type {number} */ x, /** @type {number} */ y) =>
    x0 === x1 ? y : y0 + ((y1 - y0) * (x - x0)) / (x1 - x0);
  const angle = Math.atan2(y1 - y0, x1 - x0);
  context.moveTo(left, yAt(left, y0));
  context.lineTo(right, yAt(right, y1));
  for (const side of right === x1 ? [-0.45, 0.45] : []) {
    context.moveTo(x1, y1);
    context.lineTo(x1 - 6 * Math.cos(angle + side), y1 - 6 * Math.sin(angle + side));
  }
}

/**
 * Returns whether it has drawn all of a track's arrows.
 * @param {CanvasRenderingContext2D} context
 * @param {Frame} frame
 * @param {'messages' | 'launches'} track
 * @param {Map<number, number[][]>} inView
 */
export function drawArrows(context, frame, track, inView) {
  const isSeen = (/** @type {number} */ location, /** @type {number} */ time) =>
    inView.has(location) && time >= frame.time[0] && time <= frame.time[1];
  const arrows = [...inView].flatMap(([location, ends]) =>
    ends
      .filter(([time, , isSend, , , other, delay]) => other >= 0 && (isSend || !isSeen(other, time + delay)))
      .map((end) => ({ location, end })),
  );
  if (
    arrows.length > MAX_ARROWS ||
    frame.visible.some(({ location }) => locations[location].tracks[track] && !inView.has(location))
  )
    return false;
  context.beginPath();
  for (const {
    location,
    end: [time, , isSend, , , other, delay],
  } of arrows) {
    if (isSend) addArrow(context, frame, [time, location], [time + delay, other]);
    else addArrow(context, frame, [time + delay, other], [time, location]);
  }
  [context.strokeStyle, context.lineWidth, context.globalAlpha] = [
    themed('text'),
    1,
    clamp(60 / arrows.length, 0.25, 0.7),
  ];
  context.stroke();
  context.globalAlpha = 1;
  return true;
}

/**
 * Strokes the present path so that it stands out on any colour.
 * @param {CanvasRenderingContext2D} context
 * @param {number} width
 */
function strokeWithHalo(context, width) {
  context.lineJoin = 'round';
  [context.strokeStyle, context.lineWidth, context.globalAlpha] = [themed('card'), width + 2, 0.7];
  context.stroke();
  [context.strokeStyle, context.lineWidth, context.globalAlpha] = [themed('text'), width, 1];
  context.stroke();
}

/**
 * Draws the critical path as one line. Returns whether it has every part of it.
 * @param {CanvasRenderingContext2D} context
 * @param {Frame} frame
 * @param {Piece[]} pieces
 */
export function drawPath(context, frame, pieces) {
  const leaves = pieces.filter(({ link }) => isLeaf(link)).map(({ block }) => block);
  const [count, [start, end]] = [Math.ceil(frame.width / PATH_STEP), frame.time];
  let parts = recordsIn(leaves, frame.time).map(([from, to, value]) => [from, to, Math.floor(value / 2)]);
  const isExact = leaves.length === pieces.length && parts.length <= count;
  if (!isExact) {
    const [columns, length] = [new Columns(count).fill(pieces, frame.time), (end - start) / count];
    parts = Array.from({ length: count }, (_, nth) => [
      start + nth * length,
      start + (nth + 1) * length,
      columns.mainKey(nth, 0),
    ]);
  }
  context.beginPath();
  for (const [from, to, location] of parts) {
    const row = frame.rows.get(location);
    if (!row) continue;
    // It runs along the top of a tall row, clear of the labels.
    const y = row.top + (row.height < 12 ? row.height / 2 : 0);
    [from, to].forEach((time) => context.lineTo(clamp(xOf(frame, time), -1e4, 1e4), y));
  }
  strokeWithHalo(context, isExact ? 2 : 1.25);
  return isExact;
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Frame} frame
 * @param {Block[]} leaves
 */
export function drawOutliers(context, frame, leaves) {
  context.beginPath();
  for (const [start, end, location] of recordsIn(leaves, frame.time)) {
    const row = frame.rows.get(location);
    if (!row) continue;
    const x = (Math.max(frame.left, xOf(frame, start)) + Math.min(frame.left + frame.width, xOf(frame, end))) / 2;
    const bottom = row.top + (row.laneHeight || row.height) - 1;
    context.moveTo(x - 4, bottom);
    context.lineTo(x + 4, bottom);
    context.lineTo(x, bottom - 7);
    context.closePath();
  }
  [context.fillStyle, context.strokeStyle, context.lineWidth] = [themed('text'), themed('card'), 2];
  context.stroke();
  context.fill();
}

/**
 * Outlines the block that the details are about, with arrows from and to what it is related to.
 * @param {CanvasRenderingContext2D} context
 * @param {Frame} frame
 * @param {import('viewer/inspect.js').Inspected} inspected
 */
export function drawInspected(context, frame, { location, lane, span, arrows }) {
  const row = frame.rows.get(location);
  if (!row) return;
  const [left, right] = span.map((time) => clamp(xOf(frame, time), -10, frame.left + frame.width + 10));
  const top = row.top + row.laneHeight * (lane < 0 ? row.lanes : clamp(lane, 0, Math.max(0, row.lanes - 1)));
  context.beginPath();
  context.rect(left, top, Math.max(1, right - left), row.laneHeight || row.height);
  arrows.forEach(([from, to]) => addArrow(context, frame, from, to));
  strokeWithHalo(context, 1.5);
}

/**
 * Fades all but the selected time.
 * @param {CanvasRenderingContext2D} context
 * @param {Frame} frame
 */
export function drawSelection(context, frame) {
  if (!view.selection) return;
  const end = frame.left + frame.width;
  const [left, right] = view.selection.map((time) => clamp(xOf(frame, time), frame.left, end));
  [context.fillStyle, context.globalAlpha] = [themed('card'), 0.55];
  context.fillRect(frame.left, frame.top, left - frame.left, frame.height);
  context.fillRect(right, frame.top, end - right, frame.height);
  [context.fillStyle, context.globalAlpha] = [themed('accent'), 1];
  context.fillRect(left, frame.top - 4, right - left, 3);
}
