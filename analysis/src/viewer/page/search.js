// Finds regions and sampled functions by name.

import { isLeaf } from 'viewer/blocks.js';
import { byId } from 'viewer/dom.js';
import { viewOf } from 'viewer/layout.js';
import { inspect } from 'viewer/inspect.js';
import {
  INNERMOST,
  OUTSIDE,
  SAMPLES,
  codeOfSample,
  codes,
  depthOf,
  locations,
  nameOf,
  pathOf,
  paths,
  shown,
  WAITING,
} from 'viewer/model.js';
import { change, view, whole } from 'viewer/state.js';
import { totalsOf } from 'viewer/store.js';
import { locate, search } from 'viewer/tracks.js';

/** So many threads are searched at a time. */
const BATCH = 64;

/**
 * Says which codes have a text in their names, in any case. `null` if there is no text.
 * @param {string} text
 */
export function matcher(text) {
  const wanted = text.trim().toLowerCase();
  if (!wanted) return null;
  const matches = Array.from(
    { length: OUTSIDE + 1 },
    (_, code) =>
      (codes[code]?.fullName ?? nameOf(code)).toLowerCase().includes(wanted) || nameOf(code).toLowerCase() === wanted,
  );
  return (/** @type {number} */ code) => matches[code];
}

/**
 * The first visit after a time on one track whose key is wanted.
 * @param {Link | undefined} root
 * @param {number} time
 * @param {(key: number, isVisit: boolean) => boolean} isWanted
 */
async function nextOn(root, time, isWanted) {
  const mayHave = async (/** @type {Link} */ link) =>
    isLeaf(link) || ((await totalsOf(link))?.[0].some((key) => isWanted(key, true)) ?? false);
  const position = root && (await mayHave(root)) && (await locate(root, time));
  const isNext = (/** @type {Block} */ [starts, , values], /** @type {number} */ nth) =>
    starts[nth] > time && isWanted(Math.floor(values[nth] / 2), values[nth] % 2 === 1);
  return position ? search(position, 1, isNext, mayHave) : null;
}

/**
 * The next match after a time, on the first batch of threads that has one. A call goes before a sample.
 * @param {(code: number) => boolean} matches
 * @param {number} time
 * @returns {Promise<Spot | null>}
 */
async function nextMatch(matches, time) {
  /** @type {Record<string, (key: number, isVisit: boolean) => boolean>} */
  const tests = {
    calls: (key, isVisit) =>
      (isVisit && key > 1 && matches(paths.regions[pathOf(key)])) || (key % 2 === 1 && matches(WAITING)),
    samples: (key) => matches(codeOfSample(key)),
  };
  for (const [track, isWanted] of Object.entries(tests)) {
    for (let first = 0; first < shown.length; first += BATCH) {
      const batch = shown.slice(first, first + BATCH);
      const found = await Promise.all(
        batch.map((location) => nextOn(locations[location].tracks[track], time, isWanted)),
      );
      const nth = found.reduce(
        (best, record, nth) => (record && record[0] < (found[best]?.[0] ?? Infinity) ? nth : best),
        -1,
      );
      const [start, end, value] = found[nth] ?? [];
      const lane = track === 'samples' ? SAMPLES : Math.max(INNERMOST, depthOf(pathOf(Math.floor(value / 2))) - 1);
      if (nth >= 0) return { location: batch[nth], time: Math.min(end, start + 0.5), lane };
    }
  }
  return null;
}

/**
 * Zooms to the block at a spot.
 * @param {Spot} spot
 */
export async function zoomTo(spot) {
  const inspected = await inspect(spot);
  if (inspected) change(viewOf({ span: inspected.span, location: spot.location, spot }));
}

/** Goes to the next match, and at the end of the run starts again. */
export async function goToNextMatch() {
  const matches = matcher(view.search);
  const spot =
    matches &&
    ((await nextMatch(matches, view.spot?.time ?? view.time[0])) ?? (await nextMatch(matches, whole[0] - 1)));
  if (spot) await zoomTo(spot);
  else if (matches) byId('notes').textContent = 'Nothing in the timeline has that name.';
}
