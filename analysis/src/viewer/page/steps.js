// Moves through the timeline in steps, for the keys and the buttons.

import { rowsWith, viewOf } from 'viewer/layout.js';
import { INNERMOST, depthOf, locations, pathOf, shown } from 'viewer/model.js';
import { change, view } from 'viewer/state.js';
import { description } from 'viewer/store.js';
import { locate, search } from 'viewer/tracks.js';

/**
 * @param {number} factor By which things get wider.
 * @param {number} anchor The time that stays in place. By default it is the chosen spot's, if that is in view.
 */
export function zoom(factor, anchor = currentSpot().time) {
  change({ time: /** @type {Span} */ (view.time.map((time) => anchor + (time - anchor) / factor)) });
}

/** @param {number} share Of the time in view. */
export function pan(share) {
  change({ time: /** @type {Span} */ (view.time.map((time) => time + share * (view.time[1] - view.time[0]))) });
}

/** @returns {Spot} */
export function currentSpot() {
  const {
    spot,
    time: [start, end],
    rows,
  } = view;
  const location = spot?.location ?? shown[Math.min(shown.length - 1, Math.round(rows[0] * shown.length))];
  return spot && spot.time >= start && spot.time <= end ? spot : { location, time: (start + end) / 2, lane: INNERMOST };
}

/**
 * Chooses a spot, and pans only if it is out of view.
 * @param {Spot} spot
 */
function moveTo(spot) {
  const [start, end] = view.time;
  const shift = spot.time < start || spot.time > end ? spot.time - (start + end) / 2 : 0;
  change({ spot, time: [start + shift, end + shift], rows: rowsWith(spot.location, false) });
}

/** @param {1 | -1} step */
export function stepThread(step) {
  const spot = currentSpot();
  const location = view.spot ? shown[shown.indexOf(spot.location) + step] : spot.location;
  if (location !== undefined) moveTo({ location, time: spot.time, lane: INNERMOST });
}

/** @param {1 | -1} step */
export async function stepCall(step) {
  const { location, time } = currentSpot();
  const position = await locate(locations[location]?.tracks.calls, time);
  const isEntry = (/** @type {Block} */ [starts, , values], /** @type {number} */ nth) =>
    values[nth] % 2 === 1 && step * (starts[nth] + 0.5 - time) > 0;
  const record = position && (await search(position, step, isEntry));
  if (record) moveTo({ location, time: record[0] + 0.5, lane: depthOf(pathOf(Math.floor(record[2] / 2))) - 1 });
}

/**
 * Goes to the next or the previous part of the critical path, and zooms so that it can be seen.
 * @param {1 | -1} step
 */
export async function stepPath(step) {
  const { time } = currentSpot();
  const position = await locate(description.tracks.path, time);
  const isNext = (/** @type {Block} */ [starts, ends], /** @type {number} */ nth) =>
    !view.spot || step * ((starts[nth] + ends[nth]) / 2 - time) > 0.1;
  const record = position && (await search(position, step, isNext));
  if (!record) return;
  const [start, end, location] = [record[0], record[1], Math.floor(record[2] / 2)];
  const share = (end - start) / (view.time[1] - view.time[0]);
  if (share < 0.02 || share > 1) change(viewOf({ span: [2 * start - end, 2 * end - start], location }));
  else moveTo({ location, time: (start + end) / 2, lane: INNERMOST });
}
