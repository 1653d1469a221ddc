// Where the rows are, and how to bring a place into view.

import { byId } from 'viewer/dom.js';
import { clamp } from 'viewer/format.js';
import { INNERMOST, SAMPLES, locations, processes, shown } from 'viewer/model.js';
import { urlOf, view, whole, withinLimits } from 'viewer/state.js';

/** Heights in pixels, before all rows are scaled together. */
const LANE = 20;
const GAP = 6;
const FOLD = 44;
const MAX_SCALE = 1.5;
/** A row with thinner lanes shows only the innermost region. */
const MIN_LANE = 8;
/** The last lane shows the innermost of any deeper regions. */
const MAX_LANES = 16;
export const AXIS = 22;

/** For each process, the first one of its run of processes on the same host. */
export const hostStarts = processes.map(() => 0);
processes.forEach(
  ({ node }, process) =>
    (hostStarts[process] = processes[process - 1]?.node === node ? hostStarts[process - 1] : process),
);
export const hasHosts = hostStarts.some((start) => start > 0);

/** @param {number} location */
function laneCount(location) {
  return Math.min(MAX_LANES, locations[location].depth) + (locations[location].tracks.samples ? 1 : 0);
}

/**
 * A short-lived helper, which has only a few samples, gets a thin row.
 * @param {number} location
 */
function heightOf(location) {
  const {
    depth,
    tracks: { samples },
  } = locations[location];
  const isHelper = !depth && samples && samples[1] - samples[0] < (whole[1] - whole[0]) / 100;
  return isHelper ? GAP : LANE * laneCount(location) + GAP;
}

/** Each shown location's fold and unscaled height. The threads of a fold share the height of one row. */
function heights() {
  const folded = new Set(view.folded);
  const folds = shown.map((location) => {
    const { process } = locations[location];
    return [`h${hostStarts[process]}`, `p${process}`].find((fold) => folded.has(fold)) ?? null;
  });
  const sizes = new Map();
  folds.forEach((fold) => sizes.set(fold, (sizes.get(fold) ?? 0) + 1));
  const all = shown.map((location, nth) => (folds[nth] ? FOLD / sizes.get(folds[nth]) : heightOf(location)));
  const total = all.reduce((sum, height) => sum + height, 0);
  const room = Math.round(clamp(MAX_SCALE * total, 40, Math.max(240, innerHeight - 330)));
  return { folds, all, total, room, leastShare: Math.min(1, room / MAX_SCALE / total) };
}

/** @returns {Frame} */
export function frame() {
  const { folds, all, total, room, leastShare } = heights();
  const width = byId('canvas').clientWidth;
  const left = width < 640 ? 84 : 148;
  const share = Math.max(view.rows[1], leastShare);
  const scale = Math.min(MAX_SCALE, room / (share * total));
  let top = AXIS - Math.min(view.rows[0], 1 - share) * total * scale;
  const rows = shown.map((location, nth) => {
    const [fold, own] = [folds[nth], all[nth] * scale];
    const isJoined = own < 5 || (fold && folds[nth + 1] === fold);
    const gap = isJoined ? 0 : Math.max(1, Math.min(own / 4, GAP * scale));
    const hasLanes = !fold && LANE * scale >= MIN_LANE && all[nth] > LANE;
    const [start, end] = [top, (top += own) - gap].map((y) => (own < 3 ? y : Math.round(y)));
    const lanes = hasLanes ? Math.min(MAX_LANES, locations[location].depth) : 0;
    return {
      location,
      top: start,
      height: end - start,
      lanes,
      laneHeight: hasLanes ? (end - start) / laneCount(location) : 0,
      fold,
    };
  });
  const visible = rows.filter((row) => row.top + row.height > AXIS && row.top < AXIS + room);
  const byLocation = new Map(rows.map((row) => [row.location, row]));
  return {
    left,
    top: AXIS,
    width: Math.max(1, width - left),
    height: room,
    time: view.time,
    rows: byLocation,
    visible,
  };
}

/**
 * @param {Frame} frame
 * @param {number} time
 */
export function xOf({ left, width, time: [start, end] }, time) {
  return left + ((time - start) / (end - start)) * width;
}

/**
 * @param {Frame} frame
 * @param {number} x
 */
export function timeAt({ left, width, time: [start, end] }, x) {
  return start + ((x - left) / width) * (end - start);
}

/**
 * @param {Frame} frame
 * @param {number} x
 * @param {number} y
 * @returns {Spot | null}
 */
export function spotAt(frame, x, y) {
  const row = frame.visible.findLast((row) => row.top <= y);
  if (!row || y < frame.top || y > row.top + row.height + GAP) return null;
  const lane = Math.floor(Math.min(y - row.top, row.height - 0.01) / row.laneHeight);
  const own = !row.laneHeight || lane === MAX_LANES - 1 ? INNERMOST : lane < row.lanes ? lane : SAMPLES;
  return { location: row.location, time: timeAt(frame, x), lane: own };
}

/**
 * @param {number} factor By which the rows get taller.
 * @param {number} anchor The share of the window above the point that stays in place.
 * @returns {View['rows']}
 */
export function zoomedRows(factor, anchor) {
  const { leastShare } = heights();
  const share = Math.max(view.rows[1], leastShare);
  const next = clamp(share / factor, leastShare, 1);
  return [view.rows[0] + anchor * (share - next), next];
}

/**
 * The window of rows in which a location is visible, and if `isReadable` also has lanes.
 * @param {number} location
 * @param {boolean} isReadable
 * @returns {View['rows']}
 */
export function rowsWith(location, isReadable) {
  const { all, total, room, leastShare } = heights();
  const nth = shown.indexOf(location);
  const share = Math.max(leastShare, isReadable ? Math.min(view.rows[1], room / total / 0.7) : view.rows[1]);
  const top = all.slice(0, nth).reduce((sum, height) => sum + height, 0) / total;
  const isVisible = top >= view.rows[0] && top + all[nth] / total <= view.rows[0] + share;
  return nth < 0 ? view.rows : [isVisible ? view.rows[0] : top + all[nth] / total / 2 - share / 2, share];
}

/**
 * The view that shows a place, with some room around it.
 * @param {Target} target
 * @returns {View}
 */
export function viewOf({ span: [start, end], location, spot }) {
  const margin = location === null ? 0 : Math.max(0.3 * (end - start), 50);
  /** @type {Span} */
  const time = [start - margin, end + margin];
  if (location === null) return withinLimits({ ...view, time, rows: [0, 1], spot: null });
  return withinLimits({
    ...view,
    time,
    rows: rowsWith(location, true),
    spot: spot ?? { location, time: (start + end) / 2, lane: INNERMOST },
  });
}

/**
 * Makes a link lead to a place. Its address is made when it is about to be used, so that it keeps the rest of the view.
 * @param {HTMLAnchorElement} link
 * @param {Target} target
 */
export function leadTo(link, target) {
  link.href = '#';
  link.onpointerenter = link.onfocus = link.onclick = () => void (link.href = urlOf(viewOf(target)));
  return link;
}
