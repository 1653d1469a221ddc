// Looks things up in a track's tree of blocks.

import { BUCKETS, childrenOf, isLeaf } from 'viewer/blocks.js';
import { blockOf, isAvailable, totalsOf } from 'viewer/store.js';

/**
 * @param {Link | Span} one
 * @param {Link | Span} other
 */
function overlaps(one, other) {
  return one[0] <= other[1] && other[0] <= one[1];
}

/** Collects the blocks for one picture without waiting for any, and notes those that are missing. */
export class Collector {
  /** @type {Promise<unknown>[]} */
  missing = [];
  /** The page does not have all blocks that the picture should show. */
  lacksDetail = false;

  /** @param {Link} link */
  peek(link) {
    const block = blockOf(link);
    if (block instanceof Promise) this.missing.push(block);
    this.lacksDetail ||= !block;
    return block instanceof Promise ? null : block;
  }

  /**
   * The blocks that show a span with buckets no longer than `bucket`. A missing one is replaced by a part of its parent.
   * @param {Link | undefined} root
   * @param {Span} span
   * @param {number} bucket
   */
  cover(root, span, bucket) {
    /** @type {Piece[]} */
    const pieces = [];
    const visit = (/** @type {Link} */ link, /** @type {Piece | null} */ parent) => {
      if (!overlaps(link, span)) return;
      const block = this.peek(link);
      if (!block) return parent && pieces.push({ ...parent, span: [link[0], link[1]] });
      const piece = { link, block, span: /** @type {Span} */ ([link[0], link[1]]) };
      if (isLeaf(link) || link[1] - link[0] <= BUCKETS * bucket) pieces.push(piece);
      else childrenOf(block).forEach((child) => visit(child, piece));
    };
    if (root) visit(root, null);
    return pieces;
  }

  /**
   * The leaves that overlap a span, or `null` if there are more than `most` or some are missing.
   * @param {Link | undefined} root
   * @param {Span} span
   * @param {number} most
   */
  leaves(root, span, most) {
    for (let links = root && overlaps(root, span) ? [root] : []; links.length <= most; ) {
      // A block within the span has at least this many leaves.
      if (4 * links.filter((link) => !isLeaf(link) && link[0] >= span[0] && link[1] <= span[1]).length > most + 3)
        break;
      const blocks = links.map((link) => this.peek(link));
      if (blocks.includes(null)) break;
      if (links.every(isLeaf)) return /** @type {Block[]} */ (blocks);
      links = blocks
        .flatMap((block) => childrenOf(/** @type {Block} */ (block)))
        .filter((link) => overlaps(link, span));
    }
    return null;
  }
}

/**
 * @param {Block[]} leaves
 * @param {Span} span
 */
export function recordsIn(leaves, span) {
  const records = [];
  for (const leaf of leaves) {
    for (let nth = 0; nth < leaf[0].length; nth++) {
      if (leaf[0][nth] <= span[1] && leaf[1][nth] >= span[0]) records.push(leaf.map((field) => field[nth]));
    }
  }
  return records;
}

/**
 * The records that overlap a span, or `null` if there are too many or the page lacks them.
 * @param {Link | undefined} root
 * @param {Span} span
 */
export async function records(root, span) {
  for (;;) {
    const collector = new Collector();
    const leaves = collector.leaves(root, span, 64);
    if (!collector.missing.length) return leaves && recordsIn(leaves, span);
    await Promise.all(collector.missing);
  }
}

/**
 * The last record that starts by `time`, or else the first one.
 * @param {Link | undefined} link
 * @param {number} time
 * @returns {Promise<Position | null>}
 */
export async function locate(link, time) {
  const above = [];
  for (let block; link && (block = await blockOf(link)); ) {
    const nth = Math.max(
      0,
      block[0].findLastIndex((start) => start <= time),
    );
    if (isLeaf(link)) return { above, leaf: block, nth };
    above.push({ children: childrenOf(block), nth });
    link = above[above.length - 1].children[nth];
  }
  return null;
}

/** @param {Position} position */
export function recordAt({ leaf, nth }) {
  return leaf.map((field) => field[nth]);
}

/**
 * The nearest record in one direction that is wanted. It may be the one at `from`.
 * @param {Position} from
 * @param {1 | -1} step
 * @param {(leaf: Block, nth: number) => boolean} isWanted
 * @param {(link: Link) => boolean | Promise<boolean>} mayHave Says whether a block is worth reading.
 */
export async function search(from, step, isWanted, mayHave = () => true) {
  const above = from.above.map((level) => ({ ...level }));
  for (let { leaf, nth } = from; ; ) {
    for (; nth >= 0 && nth < leaf[0].length; nth += step)
      if (isWanted(leaf, nth)) return recordAt({ above, leaf, nth });
    for (;;) {
      const level = above.at(-1);
      if (!level) return null;
      const link = level.children[(level.nth += step)];
      if (!link) above.pop();
      if (!link || !(await mayHave(link))) continue;
      const block = await blockOf(link);
      if (!block) return null;
      if (isLeaf(link)) {
        [leaf, nth] = [block, step > 0 ? 0 : block[0].length - 1];
        break;
      }
      above.push({ children: childrenOf(block), nth: step > 0 ? -1 : block[0].length });
    }
  }
}

/**
 * Adds up a span of a track by key. A block no longer than `precision` is counted in proportion, as is one whose children
 * the page lacks. Returns whether the sums are exact.
 * @param {Link | undefined} link
 * @param {Span} span
 * @param {number} precision
 * @param {(key: number, sum: number, count: number) => void} add
 * @param {(leaf: Block) => void} addLeaf
 * @returns {Promise<boolean>}
 */
export async function addUp(link, span, precision, add, addLeaf) {
  if (!link || !overlaps(link, span)) return true;
  const isInside = link[0] >= span[0] && link[1] <= span[1];
  if (isLeaf(link) || (!isInside && link[1] - link[0] > precision)) {
    const block = await blockOf(link);
    if (!block) return false;
    if (isLeaf(link)) return (addLeaf(block), true);
    const children = childrenOf(block);
    if (children.every((child) => isAvailable(child[3]))) {
      return !(await Promise.all(children.map((child) => addUp(child, span, precision, add, addLeaf)))).includes(false);
    }
  }
  const share = isInside ? 1 : (Math.min(link[1], span[1]) - Math.max(link[0], span[0])) / (link[1] - link[0]);
  const totals = await totalsOf(link);
  totals?.[0].forEach((key, nth) => add(key, share * totals[1][nth], share * totals[2][nth]));
  return isInside && totals !== null;
}
