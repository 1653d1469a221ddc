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
 * The least of 1, 2, 5, 10, 20 and so on that is not below a number.
 * @param {number} least
 */
function roundStep(least) {
  const power = 10 ** Math.max(0, Math.floor(Math.log10(least)));
  return [1, 2, 5].map((factor) => factor * power).find((step) => step >= least) ?? 10 * power;
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Frame} frame
 */
export function drawAxis(context, frame) {
  const [start, end] = frame.time;
  const least = ((end - start) * (context.measureText(moment(end, (end - start) / 20)).width + 28)) / frame.width;
  const step = roundStep(least);
  context.font = '11px system-ui, sans-serif';
  context.fillStyle = themed('faint');
  context.fillText(`${duration(end - start)} in view`, 0, frame.top / 2, frame.left - 8);
  for (let time = Math.ceil(start / step) * step; time <= end; time += step) {
    const [x, text] = [Math.round(xOf(frame, time)), moment(time, step)];
    context.fillRect(x, 5, 1, frame.top - 7);
    if (x + 4 + context.measureText(text).width < frame.left + frame.width)
      context.fillText(text, x + 4, frame.top / 2);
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
  // Where the rows are thin, only ranks with round numbers are named.
  const processHeight = frame.height / new Set(frame.visible.map(processOf)).size;
  const step = processHeight >= LINE - 3 ? 1 : roundStep((2 * LINE) / processHeight);
  let [free, previous] = [0, -1];
  for (const { row, top, bottom } of groups(frame, (row) => row.fold ?? row.location)) {
    const [process, isTall] = [processOf(row), bottom - top >= LINE - 3];
    const y = Math.max(
      frame.top + 6,
      row.laneHeight ? Math.min(top + row.laneHeight / 2, (top + bottom) / 2) : (top + bottom) / 2,
    );
    const isFirst = previous !== (previous = process);
    if (y < free || (!isTall && (!isFirst || process % step)) || y > frame.top + frame.height - 4) continue;
    free = y + LINE - 3;
    context.fillStyle = faint;
    if (isFirst && isTall && threadCounts[process] > 1 && !row.fold?.startsWith('h'))
      context.fillText(row.fold ? '▸' : '▾', HOST_BAND + 2, y);
    const name = row.fold?.startsWith('h')
      ? processes[process].node
      : isFirst || row.fold
        ? processes[process].name
        : `  ${locations[row.location].name}`;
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
    // Hosts differ in the ends of their names.
    const { node } = processes[processOf(row)];
    const names = [node, node.split('.')[0], /\d+(?=\D*$)/.exec(node.split('.')[0])?.[0] ?? ''];
    context.fillText(names.find((name) => context.measureText(name).width <= bottom - top - 3) ?? '', 0, 0);
    context.restore();
  }
}
