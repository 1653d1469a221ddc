// The strip above the timeline: what the threads do over the whole run, and which part of it is in view.

import { Bitmap, Columns } from 'viewer/columns.js';
import { byId, clearCanvas, themed } from 'viewer/dom.js';
import { duration } from 'viewer/format.js';
import { xOf } from 'viewer/layout.js';
import { locations, shown } from 'viewer/model.js';
import { addInnermost } from 'viewer/rows.js';
import { whole } from 'viewer/state.js';

/** It shows the mean of so many evenly spaced threads. */
const MAX_THREADS = 32;
const COLUMN = 2;

const busy = shown.some((location) => locations[location].depth)
  ? shown.filter((location) => locations[location].depth)
  : shown;
const chosen = busy.filter((_, nth) => nth % Math.ceil(busy.length / MAX_THREADS) === 0);

/** @type {{ key: string, codes: Columns } | null} The last strip for which no block was missing. */
let known = null;

/**
 * @param {import('viewer/tracks.js').Collector} collector
 * @param {Frame} frame
 * @returns {() => Columns}
 */
export function collectOverview(collector, { width }) {
  const [key, count, missing] = [String(width), Math.ceil(width / COLUMN), collector.missing.length];
  if (known?.key === key) return () => /** @type {{ codes: Columns }} */ (known).codes;
  const cover = (/** @type {Link | undefined} */ root) =>
    collector.cover(root, whole, (2 * (whole[1] - whole[0])) / count);
  const pieces = chosen.map((location) => [
    cover(locations[location].tracks.calls),
    cover(locations[location].tracks.samples),
  ]);
  const isWhole = collector.missing.length === missing;
  return () => {
    const [codes, calls, samples] = [0, 1, 2].map(() => new Columns(count));
    pieces.forEach((own) =>
      addInnermost(codes, calls.fill(own[0], whole), samples.fill(own[1], whole), 1 / chosen.length),
    );
    if (isWhole) known = { key, codes };
    return codes;
  };
}

/**
 * @param {Frame} frame
 * @param {Columns} codes
 * @param {Colour[]} colours
 */
export function drawOverview(frame, codes, colours) {
  const [context, height] = [clearCanvas('overview'), byId('overview').clientHeight];
  const bitmap = new Bitmap(frame.width, height - 4);
  bitmap.paint(codes, colours, 0, height - 4, false);
  bitmap.drawOn(context, frame.left, 2);
  const [left, right] = frame.time.map((time) => xOf({ ...frame, time: whole }, time));
  [context.fillStyle, context.globalAlpha] = [themed('card'), 0.6];
  context.fillRect(frame.left, 0, left - frame.left, height);
  context.fillRect(right, 0, frame.left + frame.width - right, height);
  [context.strokeStyle, context.lineWidth, context.globalAlpha] = [themed('accent'), 2, 1];
  context.strokeRect(left, 1, Math.max(1, right - left - 1), height - 2);
  [context.fillStyle, context.font] = [themed('faint'), '11px system-ui, sans-serif'];
  context.fillText(`${duration(whole[1] - whole[0])} in all`, 0, height / 2, frame.left - 8);
}
