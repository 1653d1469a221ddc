// Finds out all about one spot of the timeline: its call, and that call's messages, launches, files, waits and task, or its
// sample.

import { palette } from 'viewer/colours.js';
import { count, duration, moment } from 'viewer/format.js';
import {
  INNERMOST,
  OUTSIDE,
  SAMPLES,
  SAMPLE_KINDS,
  WAITING,
  codeOfSample,
  depthOf,
  functions,
  locationName,
  locations,
  nameOf,
  outwards,
  pathAt,
  pathOf,
  paths,
  processes,
  regions,
  stacks,
} from 'viewer/model.js';
import { whole } from 'viewer/state.js';
import { description } from 'viewer/store.js';
import { locate, recordAt, records, search } from 'viewer/tracks.js';

/** Of a call's messages or a task's predecessors, so many are listed. */
const MAX_LISTED = 32;

/**
 * @typedef {object} Inspected
 * @property {number} location
 * @property {number} lane
 * @property {Span} span
 * @property {Facts[]} facts
 * @property {string | null} source A position of the form `FILE:LINE`.
 * @property {[from: [number, number], to: [number, number]][]} arrows Each end is a time and a location.
 */

/**
 * A link that shows an end of something at a location, and all of it if there is room.
 * @param {Span} span
 * @param {number} location
 * @param {number} time
 * @returns {Target}
 */
function target(span, location, time) {
  return { span: [Math.min(...span), Math.max(...span)], location, spot: { location, time, lane: INNERMOST } };
}

/**
 * The visit to a call path around a position, from its entry to the first record that is outside it.
 * @param {Position} position
 * @param {number} path
 * @returns {Promise<Span>}
 */
async function visitAround(position, path) {
  const level = 2 * depthOf(path);
  const isEdge = (/** @type {Block} */ leaf, /** @type {number} */ nth) =>
    2 * depthOf(pathOf(Math.floor(leaf[2][nth] / 2))) - (leaf[2][nth] % 2) < level;
  const [entry, next] = await Promise.all([
    search(position, -1, isEdge, (link) => link[2] < level),
    search({ ...position, nth: position.nth + 1 }, 1, isEdge, (link) => link[2] < level),
  ]);
  const last = position.above[0]?.children.at(-1)?.[1] ?? position.leaf[1][position.leaf[1].length - 1];
  return [entry?.[0] ?? whole[0], next?.[0] ?? last];
}

/**
 * @param {Inspected} inspected
 * @param {number} time
 * @param {boolean} isWholeCall
 */
async function addWaits({ location, span, facts, arrows }, time, isWholeCall) {
  const all = (await records(locations[location].tracks.waits, isWholeCall ? span : [time, time])) ?? [];
  for (const [start, end, kind, late, delay, path] of all.filter(([start, end]) => start < span[1] && end > span[0])) {
    const arrival = path < 0 ? 'ends its work' : `enters ${regions[paths.regions[path]].name}`;
    const release = description.waitKinds[kind] === 'wait for lock' ? 'releases the lock' : arrival;
    const call = locations[late].isStream ? `ends ${regions[paths.regions[path]]?.name}` : release;
    // Just before its arrival, the late thread was doing what made it late.
    const cause = target([start, end + delay], late, end + delay - 0.5);
    facts.push({
      title: `Wait: ${description.waitKinds[kind]}`,
      colour: palette()[WAITING],
      rows: [
        ['length', duration(end - start)],
        ['until', `${locationName(late)} ${call}`, cause],
      ],
    });
    arrows.push([
      [end + delay, late],
      [end, location],
    ]);
  }
}

/**
 * @param {Inspected} inspected
 * @param {number} path
 */
async function addFiles({ location, span, facts }, path) {
  const all = (await records(locations[location].tracks.files, [span[1], span[1]])) ?? [];
  for (const [, , , name, bytes] of all
    .filter(([, end, own]) => own === path && end === span[1])
    .slice(0, MAX_LISTED)) {
    /** @type {Facts['rows']} */
    const rows = [['name', description.strings[name] ?? 'one of many']];
    facts.push({ title: 'File', rows: bytes < 0 ? rows : [...rows, ['size', `${count(bytes)} B`]] });
  }
}

/** @param {Inspected} inspected */
async function addLaunch({ location, span, facts, arrows }) {
  const all = (await records(locations[location].tracks.launches, [span[0], span[0]])) ?? [];
  for (const [time, , isLaunch, , bytes, other, delay] of all.slice(0, MAX_LISTED)) {
    /** @type {Facts['rows']} */
    const rows = bytes < 0 ? [] : [['size', `${count(bytes)} B`]];
    /** @type {[number, number][]} */
    const [own, far] = [
      [time, location],
      [time + delay, other],
    ];
    if (other >= 0) {
      rows.push(
        [isLaunch ? 'runs on' : 'launched by', locationName(other), target([time, far[0]], other, far[0] + 0.5)],
        ['starts after', duration(Math.abs(delay))],
      );
      arrows.push(isLaunch ? [own, far] : [far, own]);
    } else rows.push(['launch', 'not in the archive']);
    facts.push({ title: bytes < 0 ? 'Kernel' : 'Copy', rows });
  }
}

/** @param {Inspected} inspected */
async function addMessages({ location, span, facts, arrows }) {
  const found = await records(locations[location].tracks.messages, span);
  // A send at the very end of a call belongs to the next one, and a receive at its very start to the previous one.
  const all = found?.filter(([time, , isSend]) => span[0] === span[1] || time !== span[isSend]) ?? [];
  for (const [time, , isSend, process, bytes, other, delay, tag, comm, kind] of all.slice(0, MAX_LISTED)) {
    const end = other < 0 ? undefined : target([time, time + delay], other, time + delay + (isSend ? -0.5 : 0.5));
    /** @type {Facts['rows']} */
    const rows = [
      [isSend ? 'to' : 'from', other < 0 ? processes[process].name : locationName(other), end],
      ['tag', String(tag)],
      ['size', `${count(bytes)} B`],
      ['communicator', String(comm)],
      other < 0 ? ['other end', 'not in the archive'] : ['in transit', duration(isSend ? delay : -delay)],
    ];
    facts.push({
      title: isSend ? 'Message sent' : 'Message received',
      rows: kind < 0 ? rows : [...rows, ['kind', description.strings[kind]]],
    });
    if (other >= 0)
      arrows.push(
        isSend
          ? [
              [time, location],
              [time + delay, other],
            ]
          : [
              [time + delay, other],
              [time, location],
            ],
      );
  }
  if (all.length > MAX_LISTED) facts.push({ title: `and ${count(all.length - MAX_LISTED)} more messages`, rows: [] });
  if (!found) facts.push({ title: 'Its messages cannot be listed here', rows: [] });
}

/**
 * @param {Inspected} inspected
 * @param {number} path Of the inspected region, or of the task around it.
 * @param {Span} span
 */
async function addTask({ location, span: own, facts, arrows }, path, [start, end]) {
  const { tasks, dependencies } = locations[location].tracks;
  const task = (await records(tasks, [start, start]))?.findLast((task) => task[0] === start && task[3] === path);
  if (!task) return;
  const [, , id, , isOutlier, iterations] = task;
  const edges = (await records(dependencies, [start, start]))?.filter((edge) => edge[2] === id) ?? [];
  /** @type {Facts['rows']} */
  const rows = edges.slice(0, MAX_LISTED).map(([, , , other, worker, offset, length], nth) => {
    arrows.push([
      [start + offset + length, worker],
      [start, location],
    ]);
    const own = target([start + offset, start + offset + length], worker, start + offset + length / 2);
    return [nth ? '' : 'predecessors', `task ${other} on ${locationName(worker)}`, own];
  });
  if (edges.length > MAX_LISTED) rows.push(['', `and ${count(edges.length - MAX_LISTED)} more`]);
  if (!edges.length) rows.push(['predecessors', 'none']);
  if (own[0] !== start || own[1] !== end)
    rows.unshift(['name', nameOf(paths.regions[path])], ['length', duration(end - start)]);
  if (iterations) rows.push(['iterations', count(iterations)]);
  facts.push({ title: `Task ${id}${isOutlier ? ', an outlier: unusually long for its kind' : ''}`, rows });
}

/**
 * @param {Spot} spot
 * @returns {Promise<Inspected | null>}
 */
async function inspectSample({ location, time }) {
  const record = (await records(locations[location].tracks.samples, [time, time]))?.at(-1);
  if (!record) return null;
  const key = Math.floor(record[2] / 2);
  const all = outwards(stacks, key >> 2);
  const first = Math.max(
    0,
    all.findIndex((stack) => !functions[stacks.functions[stack]].isRuntime),
  );
  const frames = all.filter((stack, nth) => nth === 0 || nth >= first).slice(0, MAX_LISTED);
  const lineOf = (/** @type {number} */ stack) => description.lines[stacks.lines[stack]];
  /** @type {Facts['rows']} */
  const rows = frames.map((stack, nth) => [
    nth ? '' : 'stack',
    [functions[stacks.functions[stack]].name, lineOf(stack)?.split('/').at(-1)].filter(Boolean).join(', '),
  ]);
  rows.unshift(
    ['thread', locationName(location)],
    ['state', SAMPLE_KINDS[key & 3]],
    ['stands for', duration(record[1] - record[0])],
  );
  const title = `Sample: ${functions[stacks.responsible[key >> 2]]?.name ?? 'unknown code'}`;
  const facts = [{ title, colour: palette()[codeOfSample(key)], rows }];
  return {
    location,
    lane: SAMPLES,
    span: [record[0], record[1]],
    facts,
    source: all.slice(first).map(lineOf).find(Boolean) ?? null,
    arrows: [],
  };
}

/**
 * @param {Spot} spot
 * @returns {Promise<Inspected | null>}
 */
export async function inspect(spot) {
  const { location, time, lane } = spot;
  if (lane === SAMPLES) return inspectSample(spot);
  const position = await locate(locations[location].tracks.calls, time);
  const record = position && recordAt(position);
  if (!position || !record || time < record[0] || time > record[1]) return null;
  const innermost = pathOf(Math.floor(record[2] / 2));
  const path = pathAt(innermost, lane);
  if (path < 0 && lane > 0) return null;
  const span = path < 0 ? /** @type {Span} */ ([record[0], record[1]]) : await visitAround(position, path);
  const [code, site] = [path < 0 ? OUTSIDE : paths.regions[path], description.strings[paths.sites[path]]];
  const region = regions[code];
  /** @type {Facts['rows']} */
  const rows = [
    [locations[location].isStream ? 'stream' : 'thread', locationName(location)],
    ['start', moment(span[0])],
    ['length', duration(span[1] - span[0])],
  ];
  if (site) rows.push(['called from', site]);
  if (depthOf(path) > 1)
    rows.push([
      'within',
      outwards(paths, path)
        .slice(1, 5)
        .map((outer) => nameOf(paths.regions[outer]))
        .join(' < '),
    ]);
  if (region?.source) rows.push(['defined at', region.source]);
  const facts = [{ title: region?.fullName ?? nameOf(code), colour: palette()[code], rows }];
  const source = region?.source ?? /, (\S+:\d+)$/.exec(site ?? '')?.[1] ?? null;
  /** @type {Inspected} */
  const inspected = { location, lane: Math.max(0, depthOf(path) - 1), span, facts, source, arrows: [] };
  const communicates = region?.kind === 'mpi' || region?.kind === 'message';
  if (communicates) await addMessages(inspected);
  if (path >= 0) await addLaunch(inspected);
  if (region?.kind === 'mpi' || region?.kind === 'io') await addFiles(inspected, path);
  const task = outwards(paths, path).find((outer) => regions[paths.regions[outer]].kind === 'task');
  if (task !== undefined) await addTask(inspected, task, task === path ? span : await visitAround(position, task));
  if (path === innermost || communicates) await addWaits(inspected, time, communicates);
  const sample = path < 0 && !(Math.floor(record[2] / 2) & 1) ? await inspectSample(spot) : null;
  return sample ? { ...inspected, facts: [...facts, ...sample.facts], source: sample.source } : inspected;
}
