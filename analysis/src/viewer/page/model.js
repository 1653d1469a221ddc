// What the keys of the tracks mean. A *code* numbers the regions and then the sampled functions.

import { description } from 'viewer/store.js';

export const { locations, processes, paths, stacks, regions, functions } = description;

/** @type {Code[]} */
export const codes = [...regions, ...functions];
/** These are drawn like codes. */
export const WAITING = codes.length;
export const BLOCKED = codes.length + 1;
export const OUTSIDE = codes.length + 2;

/** Lanes that are no depth of nesting. */
export const INNERMOST = -1;
export const SAMPLES = -2;

export const SAMPLE_KINDS = ['running', 'blocked', 'waiting for another thread or process', 'in MPI'];
export const [SAMPLE_WAITS, SAMPLE_IN_MPI] = [2, 3];

/** The number of regions on each call path. */
const depths = new Int32Array(paths.parents.length);
paths.parents.forEach((parent, path) => (depths[path] = 1 + (depths[parent] ?? 0)));

/** @param {number} path */
export function depthOf(path) {
  return path < 0 ? 0 : depths[path];
}

/** @param {number} key Of the track `calls`. It is odd while the thread waits. */
export function pathOf(key) {
  return (key >> 1) - 1;
}

/**
 * The part of a call path that ends at a lane, or -1 if it is not that deep.
 * @param {number} path
 * @param {number} lane
 */
export function pathAt(path, lane) {
  if (depthOf(path) <= lane) return -1;
  while (lane >= 0 && depths[path] > lane + 1) path = paths.parents[path];
  return path;
}

/**
 * A call path or a stack, and those around it.
 * @param {{ parents: number[] }} tree
 * @param {number} node
 */
export function outwards({ parents }, node) {
  const all = [];
  for (; node >= 0; node = parents[node]) all.push(node);
  return all;
}

/** @param {number} key Of the track `samples`. */
export function codeOfSample(key) {
  const responsible = stacks.responsible[key >> 2];
  return (key & 3) === SAMPLE_WAITS ? BLOCKED : responsible < 0 ? OUTSIDE : regions.length + responsible;
}

/** @param {number} code */
export function nameOf(code) {
  return codes[code]?.name ?? ['waiting', 'blocked on another', 'outside all regions'][code - WAITING];
}

/** The locations that have anything to show. */
export const shown = locations.flatMap(({ depth, tracks }, location) => (depth || tracks.samples ? [location] : []));

/** The number of shown threads of each process. */
export const threadCounts = processes.map(() => 0);
shown.forEach((location) => threadCounts[locations[location].process]++);

/** @param {number} location */
export function locationName(location) {
  const { name, process } = locations[location];
  return locations[location - 1]?.process === process ? `${processes[process].name}, ${name}` : processes[process].name;
}

/** By code: the time that it takes itself, which for a function is that of its samples outside MPI. */
export const ownTimes = codes.map(() => 0);
paths.times.forEach((time, path) => (ownTimes[paths.regions[path]] += time));
stacks.times.forEach(
  (time, stack) => stacks.responsible[stack] >= 0 && (ownTimes[regions.length + stacks.responsible[stack]] += time),
);

/** Tasks go before the functions that are sampled inside them. */
const weightOf = (/** @type {number} */ code) => ownTimes[code] * (regions[code]?.kind === 'task' ? 1000 : 1);

/** The codes that appear in the timeline, those with the most time first. */
export const ranked = codes
  .map((_, code) => code)
  .filter((code) => code < regions.length || ownTimes[code] > 0)
  .sort((one, other) => weightOf(other) - weightOf(one));
