// Cuts a span of a track into columns of pixels, each with the shares of its keys, and paints such columns.

import { BUCKETS, FULL, isLeaf } from 'viewer/blocks.js';

export const SLOTS = 8;

export class Columns {
  /** @param {number} count */
  constructor(count) {
    this.count = count;
    this.used = new Uint8Array(count);
    this.keys = new Int32Array(count * SLOTS);
    this.shares = new Float32Array(count * SLOTS);
  }

  /**
   * A column keeps its keys in descending order. In a full one, the share goes to the nearest key.
   * @param {number} column
   * @param {number} key
   * @param {number} share
   */
  addTo(column, key, share) {
    const { keys, shares } = this;
    const [first, end] = [column * SLOTS, column * SLOTS + this.used[column]];
    let slot = first;
    while (slot < end && keys[slot] > key) slot++;
    if (end - first === SLOTS || (slot < end && keys[slot] === key)) {
      shares[Math.min(slot, end - 1)] += share;
      return;
    }
    for (let later = end; later > slot; later--) {
      keys[later] = keys[later - 1];
      shares[later] = shares[later - 1];
    }
    keys[slot] = key;
    shares[slot] = share;
    this.used[column]++;
  }

  /**
   * @param {Piece[]} pieces Of a track whose shape is `Spans`.
   * @param {Span} span
   */
  fill(pieces, [start, end]) {
    const scale = this.count / (end - start);
    const add = (
      /** @type {number} */ from,
      /** @type {number} */ to,
      /** @type {number} */ key,
      /** @type {number} */ share,
    ) => {
      let left = Math.max(0, (from - start) * scale);
      let right = Math.min(this.count, (to - start) * scale);
      // A wide block gets straight edges.
      if (right - left >= 3) [left, right] = [Math.round(left), Math.round(right)];
      for (let column = Math.floor(left); left < right && column < right; column++) {
        this.addTo(column, key, share * (Math.min(right, column + 1) - Math.max(left, column)));
      }
    };
    this.used.fill(0);
    for (const { link, block, span } of pieces) {
      if (isLeaf(link)) {
        const [starts, ends, values] = block;
        for (let nth = 0; nth < starts.length; nth++) add(starts[nth], ends[nth], Math.floor(values[nth] / 2), 1);
        continue;
      }
      const [length, buckets, shares, keys] = [(link[1] - link[0]) / BUCKETS, block[6], block[7], block[8]];
      for (let nth = 0; nth < buckets.length; nth++) {
        const from = link[0] + buckets[nth] * length;
        add(Math.max(from, span[0]), Math.min(from + length, span[1]), keys[nth], shares[nth] / FULL);
      }
    }
    return this;
  }

  /**
   * The key with the largest share of a column, if that is above `least`, or else -1.
   * @param {number} column
   * @param {number} least
   */
  mainKey(column, least) {
    let key = -1;
    for (let slot = column * SLOTS; slot < column * SLOTS + this.used[column]; slot++) {
      if (this.shares[slot] > least) [key, least] = [this.keys[slot], this.shares[slot]];
    }
    return key;
  }
}

/** A picture in which rectangles that share a pixel are blended, so that rows may be thinner than a pixel. */
export class Bitmap {
  /**
   * @param {number} width
   * @param {number} height
   */
  constructor(width, height) {
    this.width = width;
    this.height = height;
    this.sums = new Float32Array(4 * width * height);
  }

  /**
   * Paints columns whose keys are codes. They are stacked if there is room for that, and else blended.
   * @param {Columns} columns
   * @param {Colour[]} colours
   * @param {number} top
   * @param {number} height
   * @param {boolean} marksAll Even the shortest call leaves a mark.
   */
  paint({ count, used, keys, shares }, colours, top, height, marksAll = height >= 12) {
    const isStacked = height >= 5;
    for (let column = 0; column < count; column++) {
      const [left, right] = [
        Math.round((column * this.width) / count),
        Math.round(((column + 1) * this.width) / count),
      ];
      const end = column * SLOTS + used[column];
      const least = marksAll ? 1.5 / height : 0;
      let sum = 0;
      for (let slot = column * SLOTS; slot < end; slot++) sum += Math.max(least, shares[slot]);
      for (let slot = column * SLOTS, bottom = top + height; slot < end; slot++) {
        const share = Math.max(least, shares[slot]) / Math.max(1, sum);
        if (isStacked) this.add(left, right, bottom - share * height, bottom, colours[keys[slot]], 1);
        else this.add(left, right, top, top + height, colours[keys[slot]], share);
        bottom -= share * height;
      }
    }
  }

  /**
   * @param {number} left
   * @param {number} right
   * @param {number} top
   * @param {number} bottom
   * @param {Colour} colour
   * @param {number} weight
   */
  add(left, right, top, bottom, colour, weight) {
    const { sums, width } = this;
    for (let y = Math.max(0, Math.floor(top)); y < bottom && y < this.height; y++) {
      const cover = weight * (Math.min(bottom, y + 1) - Math.max(top, y));
      for (let at = 4 * (y * width + left); at < 4 * (y * width + right); at += 4) {
        sums[at] += cover * colour[0];
        sums[at + 1] += cover * colour[1];
        sums[at + 2] += cover * colour[2];
        sums[at + 3] += cover;
      }
    }
  }

  /**
   * @param {CanvasRenderingContext2D} context
   * @param {number} left
   * @param {number} top
   */
  drawOn(context, left, top) {
    const { sums, width, height } = this;
    const image = new ImageData(width, height);
    for (let at = 0, pixels = image.data; at < sums.length; at += 4) {
      const cover = sums[at + 3];
      if (!cover) continue;
      pixels[at] = sums[at] / cover;
      pixels[at + 1] = sums[at + 1] / cover;
      pixels[at + 2] = sums[at + 2] / cover;
      pixels[at + 3] = 255 * cover;
    }
    const canvas = new OffscreenCanvas(width, height);
    canvas.getContext('2d')?.putImageData(image, 0, 0);
    context.imageSmoothingEnabled = false;
    context.drawImage(canvas, left, top);
  }
}
