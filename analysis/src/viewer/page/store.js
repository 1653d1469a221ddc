// Gets the index's description and blocks: from the page itself, or in batches from `rtrace view`.

import { accumulate, decode } from 'viewer/blocks.js';
import { byId, showError } from 'viewer/dom.js';

const BATCH_BLOCKS = 4096;
/** The blocks of two generations are kept, each of up to this many encoded bytes. */
const GENERATION_BYTES = 24e6;

/** @type {Map<number, Block>[]} */
let generations = [new Map(), new Map()];
let generationBytes = 0;
/** @type {Map<number, Promise<Block | null>>} */
const requested = new Map();
/** @type {{ offset: number, length: number, done: (bytes: Uint8Array | null) => void }[]} */
let queue = [];
let hasFailed = false;

/** @param {string} text In Base64, as `embed.rs` writes it. */
async function unpack(text) {
  const packed = /** @type {ReadableStream} */ ((await fetch(`data:;base64,${text}`)).body);
  const bytes = new Uint8Array(
    await new Response(packed.pipeThrough(new DecompressionStream('deflate'))).arrayBuffer(),
  );
  const [[offsets, lengths, [descriptionLength]], start] = decode(bytes);
  let end = start + descriptionLength;
  const description = JSON.parse(new TextDecoder().decode(bytes.subarray(start, end)));
  return {
    description,
    blocks: new Map(Array.from(offsets, (offset, nth) => [offset, bytes.subarray(end, (end += lengths[nth]))])),
  };
}

const text = byId('data').textContent;
const embedded = text ? await unpack(text) : null;

export const isServed = !embedded;
/** @type {Description} */
export const description = embedded?.description ?? (await (await fetch('description')).json());

/** @param {number} offset */
export function isAvailable(offset) {
  return embedded ? embedded.blocks.has(offset) : !hasFailed;
}

/**
 * @param {number} offset
 * @param {Link | null} link `null` for totals.
 * @param {Uint8Array} bytes
 */
function keep(offset, link, bytes) {
  if ((generationBytes += bytes.length) > GENERATION_BYTES)
    [generations, generationBytes] = [[new Map(), generations[0]], 0];
  const block = link ? accumulate(link, decode(bytes)[0]) : decode(bytes)[0];
  generations[0].set(offset, block);
  return block;
}

async function sendBatch() {
  const batch = queue.splice(0, BATCH_BLOCKS);
  if (queue.length) sendBatch();
  try {
    const body = JSON.stringify(batch.map(({ offset, length }) => [offset, length]));
    const reply = await fetch('blocks', { method: 'POST', headers: { 'Content-Type': 'application/json' }, body });
    if (!reply.ok) throw new Error(await reply.text());
    const bytes = new Uint8Array(await reply.arrayBuffer());
    batch.reduce((start, { length, done }) => (done(bytes.subarray(start, start + length)), start + length), 0);
  } catch (error) {
    hasFailed = true;
    showError(
      `rtrace view does not answer, so no more detail can be shown (${error}). If it still runs, reload this page.`,
    );
    [...batch, ...queue].forEach(({ done }) => done(null));
    queue = [];
  }
}

/**
 * Returns a block if it is at hand, and else asks for it. It is `null` if there is no way to get it.
 * @param {number} offset
 * @param {number} length
 * @param {Link | null} link
 * @returns {Block | null | Promise<Block | null>}
 */
function request(offset, length, link) {
  const known = generations[0].get(offset) ?? generations[1].get(offset) ?? requested.get(offset);
  if (known) return known;
  if (!isAvailable(offset)) return null;
  if (embedded) return keep(offset, link, /** @type {Uint8Array} */ (embedded.blocks.get(offset)));
  if (!queue.length) queueMicrotask(sendBatch);
  const arrival = new Promise((done) => queue.push({ offset, length, done })).then((bytes) => {
    requested.delete(offset);
    return bytes && keep(offset, link, bytes);
  });
  requested.set(offset, arrival);
  return arrival;
}

/** @param {Link} link */
export function blockOf(link) {
  return request(link[3], link[4], link);
}

/** @param {Link} link Not a leaf. */
export function totalsOf(link) {
  return request(link[3] + link[4], link[5], null);
}
