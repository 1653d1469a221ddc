// The bytes that the selected ranks have sent in the selected time: as a matrix, and as a list of the heaviest pairs.

import { mix, parse } from 'viewer/colours.js';
import { byId, clearCanvas, css, make, showTooltip, themed } from 'viewer/dom.js';
import { count, counted, size } from 'viewer/format.js';
import { locations, processes } from 'viewer/model.js';

/** With more ranks than this, several share a row and a column. */
const MAX_SIDE = 128;
const MAX_PAIRS = 6;
const MARGIN = 34;
const SCALE = ['#bfe3d0', '#58b3bf', '#3572b5', '#4a2f8f', '#c2257a'].map(parse);

/** @typedef {{ from: number, to: number, bytes: number, messages: number }} Pair */

const ranks = 1 + locations.reduce((last, { process, tracks }) => (tracks.messages ? process : last), -1);

/** @param {number} share */
function colourAt(share) {
  const at = Math.min(SCALE.length - 1.001, share * (SCALE.length - 1));
  return css(mix(SCALE[Math.floor(at)], SCALE[Math.floor(at) + 1], at % 1));
}

/** @param {Pair[]} pairs */
function listHeaviest(pairs) {
  const heaviest = [...pairs]
    .sort((one, other) => other.bytes - one.bytes || one.from - other.from || one.to - other.to)
    .slice(0, MAX_PAIRS);
  const rows = heaviest.map(({ from, to, bytes, messages }) => {
    const row = make(
      'tr',
      {},
      ...[`${processes[from].name} → ${processes[to].name}`, size(bytes), count(messages)].map((text) =>
        make('td', {}, text),
      ),
    );
    row.style.setProperty('--share', `${(100 * bytes) / (heaviest[0].bytes || 1)}%`);
    return row;
  });
  byId('pairs').replaceChildren(
    make('tr', {}, ...['heaviest pairs', 'bytes', 'messages'].map((text) => make('th', {}, text))),
    ...rows,
  );
}

/** @param {Pair[]} pairs */
export function showMatrix(pairs) {
  if ((byId('matrix-card').hidden = !ranks)) return;
  const last = pairs.reduce((last, { to }) => Math.max(last, to), ranks - 1);
  const step = Math.ceil((last + 1) / MAX_SIDE);
  const side = Math.ceil((last + 1) / step);
  /** @type {Map<number, Pair>} */
  const cells = new Map();
  for (const pair of pairs) {
    const [from, to] = [Math.floor(pair.from / step), Math.floor(pair.to / step)];
    const { bytes, messages } = cells.get(from * side + to) ?? { bytes: 0, messages: 0 };
    cells.set(from * side + to, { from, to, bytes: bytes + pair.bytes, messages: messages + pair.messages });
  }
  const sizes = [...cells.values()].map(({ bytes }) => bytes);
  // The colours spread over the sizes that occur, but do not make much of a tiny difference.
  const most = Math.max(...sizes);
  const least = Math.min(0.8 * most, ...sizes);

  const [canvas, context] = [byId('matrix'), clearCanvas('matrix')];
  const width = canvas.clientWidth - MARGIN;
  const edge = (/** @type {number} */ nth) => MARGIN + Math.round((nth * width) / side);
  const gap = width / side > 8 ? 1 : 0;
  context.fillStyle = themed('page');
  context.fillRect(MARGIN, MARGIN, width, width);
  for (const { from, to, bytes } of cells.values()) {
    context.fillStyle = colourAt(most > least ? (bytes - least) / (most - least) : 0.5);
    context.fillRect(edge(to), edge(from), edge(to + 1) - edge(to) - gap, edge(from + 1) - edge(from) - gap);
  }
  [context.fillStyle, context.font] = [themed('faint'), '11px system-ui, sans-serif'];
  context.fillText('from ↓ to →', 0, 8);
  for (let nth = 0; nth < side; nth += Math.ceil(side / 8)) {
    const middle = (edge(nth) + edge(nth + 1)) / 2;
    context.textAlign = 'center';
    context.fillText(String(nth * step), middle, MARGIN - 8);
    context.textAlign = 'right';
    context.fillText(String(nth * step), MARGIN - 4, middle, MARGIN - 4);
  }

  const scale = make('span', { className: 'swatch' });
  Object.assign(scale.style, {
    width: '90px',
    margin: '0 6px',
    background: `linear-gradient(to right, ${SCALE.map(css)})`,
  });
  const legend = !cells.size
    ? ['No message is sent here.']
    : most > least
      ? [size(least), scale, size(most)]
      : [`Each cell has ${size(most)}`];
  byId('matrix-note').replaceChildren(...legend, step > 1 ? `, with ${step} ranks to a row` : '');
  const name = (/** @type {number} */ nth) =>
    step > 1 ? `ranks ${nth * step}-${Math.min(last, nth * step + step - 1)}` : processes[nth].name;
  canvas.onpointerleave = () => showTooltip([]);
  canvas.onpointermove = (event) => {
    const [to, from] = [event.offsetX, event.offsetY].map((at) => Math.floor(((at - MARGIN) * side) / width));
    const cell = to >= 0 && to < side && cells.get(from * side + to);
    showTooltip(
      cell
        ? [
            make('h3', {}, `${name(from)} → ${name(to)}`),
            make('p', {}, `${size(cell.bytes)} in ${counted(Math.round(cell.messages), 'message')}`),
          ]
        : [],
      event,
    );
  };
  listHeaviest(pairs);
}
