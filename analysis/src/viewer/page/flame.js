// The flame graph of the selection, with callers above their callees. A click widens a frame.

import { palette, textOn } from 'viewer/colours.js';
import { byId, css, make } from 'viewer/dom.js';
import { duration, percent } from 'viewer/format.js';
import { OUTSIDE, codes } from 'viewer/model.js';

const ROW = 21;
const MAX_DEPTH = 24;
/** A narrower frame is left out, and a deep one must be wider still. */
const MIN_SHARE = 0.002;

/** @typedef {{ code: number, time: number, parent: FlameFrame | null, children: Map<number, FlameFrame> }} FlameFrame */

/**
 * Joins the nodes that differ only in their lines or call sites.
 * @param {import('viewer/selection.js').Tree} tree
 */
function framesOf({ parents, codes, own }) {
  const inclusive = own.slice();
  for (let node = parents.length - 1; node >= 0; node--)
    if (parents[node] >= 0) inclusive[parents[node]] += inclusive[node];
  /** @type {FlameFrame} */
  const root = { code: OUTSIDE, time: 0, parent: null, children: new Map() };
  /** @type {FlameFrame[]} */
  const frames = [];
  inclusive.forEach((time, node) => {
    if (!time) return;
    const parent = frames[parents[node]] ?? root;
    frames[node] = parent.children.get(codes[node]) ?? { code: codes[node], time: 0, parent, children: new Map() };
    parent.children.set(codes[node], frames[node]);
    frames[node].time += time;
    if (parent === root) root.time += time;
  });
  return root;
}

/** @param {FlameFrame} top */
function draw(top) {
  const colours = palette();
  /** @type {HTMLElement[]} */
  const buttons = [];
  let deepest = 0;
  const add = (/** @type {FlameFrame} */ frame, /** @type {number} */ depth, /** @type {number} */ left) => {
    const share = frame.time / top.time;
    if (!(share >= MIN_SHARE * (1 + depth / 2)) || depth >= MAX_DEPTH) return;
    const name = frame.parent ? codes[frame.code].name : 'all';
    const onclick = () => draw(frame === top ? (top.parent ?? top) : frame)[0].focus();
    const button = make(
      'button',
      { onclick, title: `${name}: ${duration(frame.time)}, ${percent(share)}` },
      share > 0.015 ? `${frame === top && top.parent ? '↑ ' : ''}${name}` : '',
    );
    const [background, color] = [css(colours[frame.code]), textOn(colours[frame.code])];
    Object.assign(button.style, {
      left: `${100 * left}%`,
      width: `${100 * share}%`,
      top: `${ROW * depth}px`,
      background,
      color,
    });
    buttons.push(button);
    deepest = Math.max(deepest, depth);
    for (const child of [...frame.children.values()].sort((one, other) => other.time - one.time)) {
      add(child, depth + 1, left);
      left += child.time / top.time;
    }
  };
  add(top, 0, 0);
  byId('flame').replaceChildren(...buttons);
  byId('flame').style.height = `${ROW * (deepest + 1)}px`;
  return buttons;
}

/** @param {import('viewer/selection.js').Tree} tree */
export function showFlame(tree) {
  draw(framesOf(tree));
}
