// Decodes the blocks of an index. `track.rs` describes them.

export const BUCKETS = 128;
/** The share of a key that fills its bucket. */
export const FULL = 60;

/**
 * Reads a list of columns in postcard's encoding, and returns it with its length in bytes.
 * @param {Uint8Array} bytes
 * @returns {[Block, number]}
 */
export function decode(bytes) {
  let at = 0;
  /** @param {number} number The first bits, which have been read. */
  const rest = (number, /** @type {number} */ scale) => {
    for (; bytes[at - 1] > 127; scale *= 128) number += (bytes[at++] & 127) * scale;
    return number;
  };
  const length = () => rest(bytes[at++] & 127, 128);
  const columns = Array.from({ length: length() }, () => {
    const column = new Float64Array(length());
    for (let nth = 0; nth < column.length; nth++) {
      const first = bytes[at++];
      const half = first > 127 ? rest((first & 127) >> 1, 64) : first >> 1;
      column[nth] = first & 1 ? -half - 1 : half;
    }
    return column;
  });
  return [columns, at];
}

/** @param {Link} link */
export function isLeaf(link) {
  return link[5] === 0;
}

/**
 * Turns the differences in a block into absolute times, or into the numbers of buckets.
 * @param {Link} link
 * @param {Block} block
 */
export function accumulate(link, block) {
  if (isLeaf(link)) {
    const [starts, ends] = block;
    for (let nth = 0, previous = link[0]; nth < starts.length; nth++) previous = ends[nth] += starts[nth] += previous;
  } else {
    for (let nth = 1, buckets = block[6]; nth < buckets.length; nth++) buckets[nth] += buckets[nth - 1];
  }
  return block;
}

/** @param {Block} block Not a leaf. */
export function childrenOf(block) {
  return Array.from(block[0], (_, nth) => /** @type {Link} */ (block.slice(0, 6).map((field) => field[nth])));
}

const bits = new DataView(new ArrayBuffer(8));

/**
 * @param {number} high
 * @param {number} low
 */
export function valueOfRecord(high, low) {
  bits.setUint32(0, high);
  bits.setUint32(4, low);
  return bits.getFloat64(0);
}

/** @param {number} entry */
export function valueOfPicture(entry) {
  bits.setUint32(0, entry);
  return bits.getFloat32(0);
}
