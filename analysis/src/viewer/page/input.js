// What the pointer, the keys and the buttons do.

import { elementsOf } from 'viewer/details.js';
import { byId, inputById, showTooltip } from 'viewer/dom.js';
import { clamp } from 'viewer/format.js';
import { inspect } from 'viewer/inspect.js';
import { frame as currentFrame, hostStarts, spotAt, timeAt, zoomedRows } from 'viewer/layout.js';
import { HOST_BAND, TRIANGLE } from 'viewer/margins.js';
import { locations, threadCounts } from 'viewer/model.js';
import { valuesAt } from 'viewer/panels.js';
import { goToNextMatch, zoomTo } from 'viewer/search.js';
import { change, isOn, parseRanks, toggle, view, watch, whole } from 'viewer/state.js';
import { currentSpot, pan, stepCall, stepPath, stepThread, zoom } from 'viewer/steps.js';

/** A pointer that moves fewer pixels than this has clicked. */
const MIN_DRAG = 4;
const MAX_TOOLTIP_FACTS = 4;

const currentProcess = () => locations[currentSpot().location]?.process ?? 0;

/** @type {[button: string | null, keys: string[], action: () => unknown][]} */
const COMMANDS = [
  ['zoom-in', ['+', '='], () => zoom(2)],
  ['zoom-out', ['-'], () => zoom(0.5)],
  ['zoom-all', ['0'], () => change({ time: whole, rows: [0, 1] })],
  ['rows-in', ['PageDown'], () => change({ rows: zoomedRows(2, 0) })],
  ['rows-out', ['PageUp'], () => change({ rows: zoomedRows(0.5, 0) })],
  ['path-back', ['['], () => stepPath(-1)],
  ['path-on', [']'], () => stepPath(1)],
  ['show-path', [], () => toggle('toggled', 'path')],
  ['show-messages', [], () => toggle('toggled', 'messages')],
  ['select-view', ['s'], () => change({ selection: view.time })],
  ['select-none', ['Escape'], () => change({ selection: null, ranks: '', spot: null, search: '' })],
  [null, ['ArrowLeft'], () => pan(-0.2)],
  [null, ['ArrowRight'], () => pan(0.2)],
  [null, ['ArrowUp'], () => stepThread(-1)],
  [null, ['ArrowDown'], () => stepThread(1)],
  [null, [','], () => stepCall(-1)],
  [null, ['.'], () => stepCall(1)],
  [null, ['Enter'], () => view.spot && zoomTo(view.spot)],
  [null, ['f'], () => toggle('folded', `p${currentProcess()}`)],
  [null, ['r'], () => change({ ranks: String(currentProcess()) })],
  [null, ['/'], () => byId('search').focus()],
];

/**
 * Calls `begin` when a button goes down. It returns what to do while the pointer is dragged, and if it only clicks.
 * @param {HTMLElement} element
 * @param {(event: PointerEvent) => { drag: (x: number, y: number) => void, click?: () => void }} begin
 */
function onDrag(element, begin) {
  element.addEventListener('pointerdown', (down) => {
    if (down.button) return;
    const [{ drag, click }, listening] = [begin(down), new AbortController()];
    let hasMoved = false;
    element.setPointerCapture(down.pointerId);
    element.addEventListener(
      'pointermove',
      ({ offsetX, offsetY }) => {
        if ((hasMoved ||= Math.hypot(offsetX - down.offsetX, offsetY - down.offsetY) >= MIN_DRAG))
          drag(offsetX, offsetY);
      },
      { signal: listening.signal },
    );
    element.addEventListener('pointerup', () => hasMoved || click?.(), { signal: listening.signal });
    element.addEventListener('lostpointercapture', () => listening.abort(), { signal: listening.signal });
  });
}

/**
 * @param {number} one
 * @param {number} other
 * @returns {Span}
 */
function ordered(one, other) {
  return [Math.min(one, other), Math.max(one, other)];
}

/** @param {PointerEvent} event */
function pressNames({ offsetX: x, offsetY: y }) {
  const frame = currentFrame();
  const rowAt = (/** @type {number} */ y) => frame.visible.findLast((row) => row.top <= y) ?? frame.visible[0];
  const processAt = (/** @type {number} */ y) => locations[rowAt(y)?.location]?.process ?? 0;
  const [process, fold] = [processAt(y), rowAt(y)?.fold];
  const click = () => {
    if (x < HOST_BAND || fold?.startsWith('h')) toggle('folded', `h${hostStarts[process]}`);
    else if (x < HOST_BAND + TRIANGLE && (fold || threadCounts[process] > 1)) toggle('folded', `p${process}`);
    else change({ ranks: view.ranks === String(process) ? '' : String(process) });
  };
  return {
    click,
    drag: (/** @type {number} */ _, /** @type {number} */ to) =>
      change({ ranks: [...new Set(ordered(process, processAt(to)))].join('-') }),
  };
}

/** @param {PointerEvent} event */
function pressTimeline(event) {
  const [frame, { offsetX: x, offsetY: y }, { time, rows }] = [currentFrame(), event, view];
  if (x < frame.left) return pressNames(event);
  /** @type {(x: number, y: number) => void} */
  const select = (to) =>
    change({ selection: ordered(timeAt(frame, x), timeAt(frame, clamp(to, frame.left, frame.left + frame.width))) });
  if (event.shiftKey || y < frame.top) return { drag: select, click: () => change({ selection: null }) };
  /** @type {(x: number, y: number) => void} */
  const drag = (toX, toY) => {
    const shift = timeAt(frame, x) - timeAt(frame, toX);
    change({
      time: [time[0] + shift, time[1] + shift],
      rows: [rows[0] + ((y - toY) / frame.height) * rows[1], rows[1]],
    });
  };
  return { drag, click: () => change({ spot: spotAt(frame, x, y) }) };
}

/** @param {PointerEvent} event */
function pressOverview({ offsetX: x }) {
  const [frame, [start, end]] = [{ ...currentFrame(), time: whole }, view.time];
  const centre = (/** @type {number} */ time) => change({ time: [time - (end - start) / 2, time + (end - start) / 2] });
  const isOnWindow = timeAt(frame, x) > start && timeAt(frame, x) < end && end - start < (whole[1] - whole[0]) / 2;
  const drag = (/** @type {number} */ to) =>
    isOnWindow
      ? centre((start + end) / 2 + timeAt(frame, to) - timeAt(frame, x))
      : change({ time: ordered(timeAt(frame, x), timeAt(frame, to)) });
  return { drag, click: () => centre(timeAt(frame, x)) };
}

/** @param {WheelEvent} event */
function turnWheel(event) {
  const frame = currentFrame();
  const factor = 2 ** (-clamp(event.deltaY * (event.deltaMode ? 30 : 1), -400, 400) / 200);
  event.preventDefault();
  if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan(event.deltaX / frame.width);
  else if (event.offsetX < frame.left || event.altKey)
    change({ rows: zoomedRows(factor, (event.offsetY - frame.top) / frame.height) });
  else zoom(factor, timeAt(frame, event.offsetX));
}

/**
 * @param {HTMLElement} element
 * @param {(frame: Frame, x: number, y: number) => Promise<Facts[]>} factsAt
 */
function onHover(element, factsAt) {
  let latest = 0;
  const hide = () => (latest++, showTooltip([]));
  element.addEventListener('pointermove', async (event) => {
    const [own, facts] = [++latest, event.buttons ? [] : await factsAt(currentFrame(), event.offsetX, event.offsetY)];
    const more = facts.length > MAX_TOOLTIP_FACTS ? [{ title: 'Click for more', rows: [] }] : [];
    if (own === latest) showTooltip(elementsOf([...facts.slice(0, MAX_TOOLTIP_FACTS), ...more]), event);
  });
  ['pointerleave', 'wheel'].forEach((name) => element.addEventListener(name, hide, { passive: true }));
}

export function listen() {
  const [canvas, search, ranks] = [byId('canvas'), inputById('search'), inputById('ranks')];
  COMMANDS.forEach(([button, , action]) => button && byId(button).addEventListener('click', action));
  addEventListener('keydown', (event) => {
    const action = COMMANDS.find(([, keys]) => keys.includes(event.key))?.[2];
    // Elsewhere, keys such as the arrows keep their usual meaning.
    const isOurs = event.target === canvas || (event.key.length === 1 && !(event.target instanceof HTMLInputElement));
    if (!action || !isOurs || event.metaKey || event.ctrlKey !== event.altKey) return;
    event.preventDefault();
    action();
  });
  onDrag(canvas, pressTimeline);
  onDrag(byId('overview'), pressOverview);
  [canvas, byId('panels')].forEach((element) => element.addEventListener('wheel', turnWheel, { passive: false }));
  canvas.addEventListener(
    'dblclick',
    ({ offsetX }) => offsetX >= currentFrame().left && view.spot && zoomTo(view.spot),
  );
  onHover(byId('panels'), valuesAt);
  onHover(canvas, async (frame, x, y) => {
    const spot = x >= frame.left ? spotAt(frame, x, y) : null;
    return (spot && (await inspect(spot))?.facts) ?? [];
  });

  search.oninput = () => change({ search: search.value });
  search.addEventListener('keydown', ({ key }) => key === 'Enter' && goToNextMatch());
  ranks.oninput = () =>
    ranks.setCustomValidity(!ranks.value.trim() || parseRanks(ranks.value) ? '' : 'Give a list such as 0,8-15');
  ranks.onchange = () => ranks.reportValidity() && change({ ranks: ranks.value.trim() });
  watch(
    ({ search }) => search,
    () => (search.value = view.search),
  );
  watch(
    ({ ranks }) => ranks,
    () => ((ranks.value = view.ranks), ranks.setCustomValidity('')),
  );
  watch(
    ({ toggled }) => toggled,
    () => ['path', 'messages'].forEach((name) => (byId(`show-${name}`).ariaPressed = String(isOn(name)))),
  );
}
