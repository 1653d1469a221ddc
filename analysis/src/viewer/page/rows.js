// Draws the regions and the samples of the visible locations.

import { isLeaf } from 'viewer/blocks.js';
import { textOn } from 'viewer/colours.js';
import { Bitmap, Columns, SLOTS } from 'viewer/columns.js';
import { fitted, themed } from 'viewer/dom.js';
import { clamp, count } from 'viewer/format.js';
import { timeAt, xOf } from 'viewer/layout.js';
import {
  INNERMOST,
  OUTSIDE,
  SAMPLE_IN_MPI,
  WAITING,
  codeOfSample,
  depthOf,
  locations,
  nameOf,
  pathAt,
  pathOf,
  paths,
  processes,
  regions,
} from 'viewer/model.js';

/** Of more rows than this, evenly spaced ones stand for their neighbours. */
export const MAX_ROWS = 2048;
/** The share of a call's height that shows that it waits. */
const WAITING_BAND = 0.25;
const MIN_LABEL = 26;

/** @typedef {{ row: Row, calls: Piece[], samples: Piece[] }} RowPieces */

/**
 * With many rows, a column is wider than a pixel.
 * @param {Frame} frame
 */
function columnCount({ width, visible }) {
  return Math.ceil(width / clamp(Math.round(visible.length / 150), 1, 6));
}

/**
 * @param {import('viewer/tracks.js').Collector} collector
 * @param {Frame} frame
 * @returns {RowPieces[]}
 */
export function collectRows(collector, frame) {
  const step = Math.ceil(frame.visible.length / MAX_ROWS);
  const bucket = (2 * (frame.time[1] - frame.time[0])) / columnCount(frame);
  return frame.visible
    .filter((_, nth) => nth % step === 0)
    .map((row) => {
      const [calls, samples] = ['calls', 'samples'].map((name) =>
        collector.cover(locations[row.location].tracks[name], frame.time, bucket),
      );
      return { row: { ...row, height: row.height * step }, calls, samples };
    });
}

/**
 * Adds the innermost regions to `codes`. The samples say what the thread does outside all regions.
 * @param {Columns} codes
 * @param {Columns} calls
 * @param {Columns} samples
 * @param {number} weight
 */
export function addInnermost(codes, calls, samples, weight) {
  for (let column = 0; column < calls.count; column++) {
    let [outside, sampled] = [0, 0];
    for (let slot = column * SLOTS; slot < column * SLOTS + calls.used[column]; slot++) {
      const [key, share] = [calls.keys[slot], weight * calls.shares[slot]];
      if (key) codes.addTo(column, key & 1 ? WAITING : paths.regions[pathOf(key)], share);
      else outside = share;
    }
    const end = outside ? column * SLOTS + samples.used[column] : 0;
    for (let slot = column * SLOTS; slot < end; slot++)
      sampled += (samples.keys[slot] & 3) === SAMPLE_IN_MPI ? 0 : samples.shares[slot];
    for (let slot = column * SLOTS; slot < end; slot++) {
      const key = samples.keys[slot];
      if ((key & 3) !== SAMPLE_IN_MPI)
        codes.addTo(column, codeOfSample(key), (outside * samples.shares[slot]) / sampled);
    }
    if (outside && !sampled) codes.addTo(column, OUTSIDE, outside);
  }
}

/**
 * @param {Columns} codes
 * @param {Columns} calls
 * @param {number} lane
 * @param {boolean} isLast It also stands for all deeper lanes.
 */
function addLane(codes, calls, lane, isLast) {
  for (let column = 0; column < calls.count; column++) {
    for (let slot = column * SLOTS; slot < column * SLOTS + calls.used[column]; slot++) {
      const [key, share, innermost] = [calls.keys[slot], calls.shares[slot], pathOf(calls.keys[slot])];
      const path = pathAt(innermost, isLast && depthOf(innermost) > lane ? INNERMOST : lane);
      if (path < 0 && lane > 0) continue;
      const band = key & 1 && path === innermost ? WAITING_BAND * share : 0;
      codes.addTo(column, path < 0 ? OUTSIDE : paths.regions[path], share - band);
      if (band) codes.addTo(column, WAITING, band);
    }
  }
}

/**
 * @param {Columns} codes
 * @param {Columns} samples
 */
function addSamples(codes, samples) {
  for (let column = 0; column < samples.count; column++) {
    for (let slot = column * SLOTS; slot < column * SLOTS + samples.used[column]; slot++) {
      if ((samples.keys[slot] & 3) !== SAMPLE_IN_MPI)
        codes.addTo(column, codeOfSample(samples.keys[slot]), samples.shares[slot]);
    }
  }
}

/**
 * For each lane, the columns in which a call begins, as far as single calls are known.
 * @param {Frame} frame
 * @param {RowPieces} pieces
 */
function beginnings(frame, { row, calls }) {
  const all = Array.from({ length: row.lanes }, () => new Uint8Array(frame.width + 1));
  for (const {
    block: [starts, , values],
  } of calls.filter(({ link }) => isLeaf(link))) {
    values.forEach((value, nth) => {
      const lane = all[Math.min(row.lanes, depthOf(pathOf(Math.floor(value / 2)))) - 1];
      if (value % 2 && lane) lane[Math.round(xOf(frame, starts[nth]) - frame.left)] = 1;
    });
  }
  return all;
}

/** @typedef {{ code: number, left: number, right: number, top: number, height: number, location: number }} Run */

/**
 * The stretches of a lane that one call, or one code, fills.
 * @param {Columns} codes
 * @param {Uint8Array | undefined} begins
 * @param {{ top: number, height: number, location: number }} lane
 */
function runsOf(codes, begins, lane) {
  /** @type {Run[]} */
  const runs = [];
  for (let column = 1, left = 0, code = codes.mainKey(0, 0.7); column <= codes.count; column++) {
    const next = column < codes.count ? codes.mainKey(column, 0.7) : -2;
    if (next === code && !begins?.[column]) continue;
    if (code >= 0 && code !== OUTSIDE && column - left >= 4) runs.push({ code, left, right: column, ...lane });
    [left, code] = [column, next];
  }
  return runs;
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Frame} frame
 * @param {RowPieces[]} rows
 * @param {Colour[]} colours
 * @param {Map<number, number[][]>} messages The records in view, by location.
 */
export function drawRows(context, frame, rows, colours, messages) {
  const bitmap = new Bitmap(frame.width, frame.height);
  const [calls, samples, codes] = [0, 1, 2].map(() => new Columns(columnCount(frame)));
  /** @type {Run[][]} */
  const runs = [];
  for (const pieces of rows) {
    const { location, top, height, lanes, laneHeight } = pieces.row;
    calls.fill(pieces.calls, frame.time);
    samples.fill(pieces.samples, frame.time);
    const begins = beginnings(frame, pieces);
    const laneCount = laneHeight ? Math.round(height / laneHeight) : 1;
    for (let lane = 0; lane < laneCount; lane++) {
      codes.used.fill(0);
      if (!laneHeight) addInnermost(codes, calls, samples, 1);
      else if (lane < lanes) addLane(codes, calls, lane, lane === lanes - 1);
      else addSamples(codes, samples);
      const [start, end] = [lane, lane + 1].map((edge) => Math.round(top + edge * laneHeight));
      const own = laneHeight ? { top: start, height: end - start - (lane < laneCount - 1 ? 1 : 0) } : { top, height };
      bitmap.paint(codes, colours, own.top - frame.top, own.height);
      if (own.height >= 7 && codes.count === frame.width) runs.push(runsOf(codes, begins[lane], { ...own, location }));
    }
  }
  bitmap.drawOn(context, frame.left, frame.top);
  drawLabels(context, frame, runs, colours, messages);
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Frame} frame
 * @param {Run[][]} lanes
 * @param {Colour[]} colours
 * @param {Map<number, number[][]>} messages
 */
function drawLabels(context, frame, lanes, colours, messages) {
  const card = themed('card');
  context.font = '11px system-ui, sans-serif';
  for (const runs of lanes) {
    runs.forEach(({ code, left, right, top, height, location }, nth) => {
      context.fillStyle = card;
      if (runs[nth - 1]?.code === code && left - runs[nth - 1].right < 2)
        context.fillRect(frame.left + left - 1, top, 1, height);
      if (right - left < MIN_LABEL || height < 12) return;
      const [start, end] = [left - 1, right + 1].map((x) => timeAt(frame, frame.left + x));
      const ends = regions[code]?.kind === 'mpi' ? (messages.get(location) ?? []) : [];
      const own = ends.filter(([time, , isSend]) =>
        isSend
          ? time >= start && time < timeAt(frame, frame.left + right - 1)
          : time <= end && time > timeAt(frame, frame.left + left + 1),
      );
      const [, , isSend, process, bytes, , , tag] = own[0] ?? [];
      const message =
        own.length === 1 ? ` ${isSend ? 'to' : 'from'} ${processes[process].name}, tag ${tag}, ${count(bytes)} B` : '';
      context.fillStyle = textOn(colours[code]);
      context.fillText(
        fitted(context, nameOf(code) + message, right - left - 7),
        frame.left + left + 4,
        top + Math.min(height / 2, 0.375 * height + 3),
      );
    });
  }
}
