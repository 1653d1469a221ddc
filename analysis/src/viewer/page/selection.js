// Adds up the selected time and ranks, and shows the sums as the profile, the flame graph and the matrix.

import { byId } from 'viewer/dom.js';
import { showFlame } from 'viewer/flame.js';
import { counted, duration, moment } from 'viewer/format.js';
import { showMatrix } from 'viewer/matrix.js';
import { locations, ownTimes, pathOf, paths, regions, shown, stacks } from 'viewer/model.js';
import { showProfile } from 'viewer/profile.js';
import { isOn, parseRanks, toggle, view, whole } from 'viewer/state.js';
import { addUp } from 'viewer/tracks.js';

/** With more threads than this, the ends of the selection are estimated, since each would need single events. */
const MAX_EXACT_THREADS = 256;

/**
 * The sums for the call paths or for the stacks. Each list is indexed by their nodes.
 * @typedef {object} Tree
 * @property {boolean} isSampled
 * @property {number[]} parents
 * @property {number[]} codes
 * @property {Float64Array} own
 * @property {Float64Array} waiting
 * @property {Float64Array} counts
 * @property {Map<number, [time: number, location: number]>} most By code, the thread that has most of its own time.
 */

const hasSamples = shown.some((location) => locations[location].tracks.samples);
const sum = (/** @type {number[]} */ times) => times.reduce((sum, time) => sum + time, 0);
/** The regions come first if they explain most of what the samples have seen. */
const prefersSamples =
  sum(ownTimes.slice(0, regions.length)) <
  sum(ownTimes.slice(regions.length)) * (regions.every(({ kind }) => kind === 'mpi') ? 1 : 0.5);
let latest = 0;

/**
 * @param {number[]} chosen Locations.
 * @param {Span} span
 * @param {number} precision
 * @param {boolean} isSampled
 * @returns {Promise<[Tree, boolean]>}
 */
async function sumCalls(chosen, span, precision, isSampled) {
  const { parents } = isSampled ? stacks : paths;
  const codes = isSampled ? stacks.functions.map((number) => regions.length + number) : paths.regions;
  const [own, waiting, counts] = [0, 1, 2].map(() => new Float64Array(parents.length));
  /** @type {Tree} */
  const tree = { isSampled, parents, codes, own, waiting, counts, most: new Map() };
  const exact = await Promise.all(
    chosen.map(async (location) => {
      const byCode = new Map();
      const add = (/** @type {number} */ key, /** @type {number} */ time, /** @type {number} */ count) => {
        const node = isSampled ? key >> 2 : pathOf(key);
        if (node < 0) return;
        own[node] += time;
        waiting[node] += !isSampled && key & 1 ? time : 0;
        counts[node] += count;
        byCode.set(codes[node], (byCode.get(codes[node]) ?? 0) + time);
      };
      const addLeaf = (/** @type {Block} */ [starts, ends, values]) =>
        values.forEach((value, nth) => {
          const time = Math.min(ends[nth], span[1]) - Math.max(starts[nth], span[0]);
          if (time >= 0) add(Math.floor(value / 2), time, starts[nth] >= span[0] ? value % 2 : 0);
        });
      const isExact = await addUp(
        locations[location].tracks[isSampled ? 'samples' : 'calls'],
        span,
        precision,
        add,
        addLeaf,
      );
      byCode.forEach((time, code) => time > (tree.most.get(code)?.[0] ?? 0) && tree.most.set(code, [time, location]));
      return isExact;
    }),
  );
  return [tree, !exact.includes(false)];
}

/**
 * @param {number[]} chosen Locations.
 * @param {Span} span
 * @param {number} precision
 * @returns {Promise<[import('viewer/matrix.js').Pair[], boolean]>}
 */
async function sumMessages(chosen, span, precision) {
  /** @type {Map<number, import('viewer/matrix.js').Pair>} */
  const pairs = new Map();
  const exact = await Promise.all(
    chosen.map((location) => {
      const from = locations[location].process;
      const add = (/** @type {number} */ to, /** @type {number} */ bytes, /** @type {number} */ messages) => {
        const pair = pairs.get(from * 2 ** 26 + to) ?? { from, to, bytes: 0, messages: 0 };
        pairs.set(
          from * 2 ** 26 + to,
          Object.assign(pair, { bytes: pair.bytes + bytes, messages: pair.messages + messages }),
        );
      };
      const addLeaf = (/** @type {Block} */ [times, , areSends, peers, sizes]) =>
        times.forEach(
          (time, nth) => areSends[nth] && time >= span[0] && time <= span[1] && add(peers[nth], sizes[nth], 1),
        );
      return addUp(locations[location].tracks.messages, span, precision, add, addLeaf);
    }),
  );
  return [[...pairs.values()], !exact.includes(false)];
}

export async function showSelection() {
  const [turn, ranks, isSampled] = [++latest, parseRanks(view.ranks), hasSamples && isOn('samples', prefersSamples)];
  const chosen = shown.filter((location) => ranks?.[locations[location].process] ?? true);
  /** @type {Span} */
  const span = view.selection ?? [-Infinity, Infinity];
  const length = view.selection ? span[1] - span[0] : whole[1] - whole[0];
  const precision = chosen.length > MAX_EXACT_THREADS ? length / 8 : 0;
  for (const [id, isUsed] of Object.entries({ 'use-regions': !isSampled, 'use-samples': isSampled })) {
    Object.assign(byId(id), { ariaPressed: String(isUsed), onclick: () => isUsed || toggle('toggled', 'samples') });
    /** @type {HTMLElement} */ (byId(id).parentElement).hidden = !hasSamples;
  }
  byId('scope').ariaBusy = 'true';
  const [[tree, areCallsExact], [pairs, arePairsExact]] = await Promise.all([
    sumCalls(chosen, span, precision, isSampled),
    sumMessages(chosen, span, precision),
  ]);
  if (turn !== latest) return;
  const time = view.selection ? `${duration(length)} from ${moment(span[0], length / 100)}` : 'The whole run';
  const threads = `${counted(chosen.length, 'thread')}${ranks ? ` of the selected ranks` : ''}`;
  byId('scope').textContent =
    `${time}, summed over ${threads}${areCallsExact && arePairsExact ? '' : ' (estimated at the edges)'}`;
  showProfile(tree);
  showFlame(tree);
  showMatrix(pairs);
  byId('scope').ariaBusy = 'false';
}
