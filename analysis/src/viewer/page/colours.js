// MPI calls have warm colours, the program's own code cool ones, and red is kept for waiting. The codes with the most
// time get the colours that differ most.

import { themed } from 'viewer/dom.js';
import { BLOCKED, OUTSIDE, WAITING, codes, ranked, regions } from 'viewer/model.js';

const WARM = '#f39c3d #ecd04f #a9713f #c78fd6 #f7b9a1 #8a5cb8 #b9a03a #f08fc0 #7d5a44 #fbd9a0 #b0578d #d6bfe8'.split(
  ' ',
);
const COOL = '#4f86c6 #5aab5f #69c5c0 #33588f #a6d785 #9fc4ee #2d7f78 #7d86e0 #3f7a3c #3fb2e6 #c3e2d5 #566478'.split(
  ' ',
);
const GREY = '#9aa1ab #6f7680 #bcc1c9 #555b64'.split(' ');
const RED = '#dc4f5c';
const GOLDEN = 0.618034;

/** @param {string} hex */
export function parse(hex) {
  return /** @type {Colour} */ ([1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16)));
}

/**
 * @param {Colour} one
 * @param {Colour} other
 * @param {number} share Of the other.
 */
export function mix(one, other, share) {
  return /** @type {Colour} */ (one.map((own, nth) => Math.round(own + share * (other[nth] - own))));
}

/**
 * Beyond its end, a palette goes on with mixtures of its colours.
 * @param {string[]} palette
 * @param {number} nth
 */
function pick(palette, nth) {
  const [own, round] = [parse(palette[nth % palette.length]), Math.floor(nth / palette.length)];
  return round
    ? mix(
        own,
        parse(palette[(nth + 1 + (round % (palette.length - 1))) % palette.length]),
        0.3 + 0.4 * ((round * GOLDEN) % 1),
      )
    : own;
}

/** @type {Colour[]} */
const colours = [];
/** @type {Map<string, Colour>} */
const byName = new Map();
const hasMpi = regions.some(({ kind }) => kind === 'mpi');
const palettes = { mpi: WARM, overhead: GREY, own: hasMpi ? COOL : COOL.flatMap((colour, nth) => [colour, WARM[nth]]) };
const used = { mpi: 0, overhead: 0, own: 0 };
for (const code of new Set([...ranked, ...codes.keys()])) {
  const kind = regions[code]?.kind;
  const family = kind === 'mpi' || kind === 'overhead' ? kind : 'own';
  colours[code] = byName.get(codes[code].name) ?? pick(palettes[family], used[family]++);
  byName.set(codes[code].name, colours[code]);
}
colours[WAITING] = parse(RED);

/**
 * The colour of each code in the present theme. Those that a search does not match fade.
 * @param {((code: number) => boolean) | null} matches
 */
export function palette(matches = null) {
  const card = parse(themed('card'));
  colours[OUTSIDE] = parse(themed('outside'));
  colours[BLOCKED] = mix(colours[WAITING], card, 0.65);
  return matches ? colours.map((colour, code) => (matches(code) ? colour : mix(colour, card, 0.85))) : colours;
}

/** @param {Colour} colour */
export function textOn([red, green, blue]) {
  return 0.3 * red + 0.59 * green + 0.11 * blue > 140 ? '#10141b' : '#ffffff';
}

/** @param {number} nth Of several lines in one panel. */
export function lineColour(nth) {
  return pick(nth % 2 ? WARM : COOL, nth >> 1);
}
