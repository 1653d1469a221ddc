// Draws the time axis above the rows, and their names beside them.

import { fitted, themed } from 'viewer/dom.js';
import { duration, moment } from 'viewer/format.js';
import { hasHosts, hostStarts, xOf } from 'viewer/layout.js';
import { locations, processes, threadCounts } from 'viewer/model.js';
import { parseRanks, view } from 'viewer/state.js';

/** The widths of the hosts' band, and of the triangles that fold a process. */
export const HOST_BAND = hasHosts ? 18 : 0;
export const TRIANGLE = 14;
const LINE = 13;

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Frame} frame
 */
export function drawAxis(context, frame) {
  const [start, end] = frame.time;
  const least = ((end - start) * (context.measureText(moment(end, (end - start) / 20)).width + 28)) / frame.width;
  const power = 10 ** Math.max(0, Math.floor(Math.log10(least)));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((step) => step >= least) ?? power;
  context.font = '11px system-ui, sans-serif';
  context.fillStyle = themed('faint');
  context.fillText(`${duration(end - start)} in view`, 0, frame.top / 2, frame.left - 8);
  for (let time = Math.ceil(start / step) * step; time <= end; time += step) {
    const [x, text] = [Math.round(xOf(frame, time)), moment(time, step)];
    context.fillRect(x, 5, 1, frame.top - 7);
    if (x + 4 + context.measureText(text).width < frame.left + frame.width) context.fillText(text, x + 4, frame.top / 2);
  }
}

/**
 * Joins the consecutive visible rows that have the same key.
 * @param {Frame} frame
 * @param {(row: Row) => unknown} keyOf
 */
function groups(frame, keyOf) {
  /** @type {{ row: Row, top: number, bottom: number }[]} */
  const all = [];
  for (const row of frame.visible) {
    const [last, bottom] = [all.at(-1), Math.min(row.top + row.height, frame.top + frame.height)];
    if (last && keyOf(last.row) === keyOf(row)) last.bottom = bottom;
    else all.push({ row, top: Math.max(row.top, frame.top), bottom });
  }
  return all;
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Frame} frame
 */
export function drawNames(context, frame) {
  const [text, faint, accent, soft] = ['text', 'faint', 'accent', 'soft'].map(themed);
  const [selected, left] = [parseRanks(view.ranks), HOST_BAND + TRIANGLE];
  const processOf = (/** @type {Row} */ row) => locations[row.location].process;
  context.font = '12px system-ui, sans-serif';
  context.fillStyle = accent;
  for (const { row, top, bottom } of groups(frame, (row) => selected?.[processOf(row)])) {
    if (selected?.[processOf(row)]) context.fillRect(frame.left - 5, top, 3, Math.max(1, bottom - top));
  }
  let free = 0;
  for (const { row, top, bottom } of groups(frame, (row) => row.fold ?? row.location)) {
    const [process, y] = [processOf(row), row.laneHeight ? Math.min(top + row.laneHeight / 2, (top + bottom) / 2) : (top + bottom) / 2];
    const isFirst = frame.rows.get(row.location) === frame.visible[0] || locations[row.location - 1]?.process !== process || !frame.rows.has(row.location - 1) && !row.fold && threadCounts[process] === 1;
    const isTall = bottom - top >= LINE - 3;
    if (y < free || (!isTall && !isFirst) || y < frame.top + 4 || y > frame.top + frame.height - 4) continue;
    free = y + (isTall ? LINE - 3 : 2 * LINE);
    context.fillStyle = faint;
    if (isFirst && isTall && threadCounts[process] > 1 && !row.fold?.startsWith('h')) context.fillText(row.fold ? '▸' : '▾', HOST_BAND + 2, y);
    const name = row.fold?.startsWith('h') ? processes[process].node : isFirst || row.fold ? processes[process].name : `  ${locations[row.location].name}`;
    context.fillStyle = selected?.[process] ? accent : isFirst || row.fold ? text : faint;
    context.fillText(fitted(context, name, frame.left - left - 8), left, y);
    if (row.lanes && row.laneHeight >= LINE && row.height > (row.lanes + 0.5) * row.laneHeight) {
      [context.fillStyle, context.textAlign, context.font] = [faint, 'right', '10px system-ui, sans-serif'];
      context.fillText('samples', frame.left - 8, row.top + row.height - row.laneHeight / 2);
      [context.textAlign, context.font] = ['left', '12px system-ui, sans-serif'];
    }
  }
  context.font = '11px system-ui, sans-serif';
  for (const { row, top, bottom } of hasHosts ? groups(frame, (row) => hostStarts[processOf(row)]) : []) {
    context.fillStyle = soft;
    context.fillRect(0, top, HOST_BAND - 3, Math.max(0.5, bottom - top - 1));
    context.save();
    context.translate(HOST_BAND / 2 - 1, (top + bottom) / 2);
    context.rotate(-Math.PI / 2);
    [context.fillStyle, context.textAlign] = [faint, 'center'];
    context.fillText(fitted(context, processes[processOf(row)].node, bottom - top - 4), 0, 0);
    context.restore();
  }
}
