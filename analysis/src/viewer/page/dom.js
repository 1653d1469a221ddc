// Makes and finds elements. Text from the trace only ever becomes a text node.

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {string} id */
export function inputById(id) {
  return /** @type {HTMLInputElement} */ (byId(id));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<Omit<HTMLElementTagNameMap[Tag], 'style'>>} properties
 * @param {(Node | string)[]} children
 */
export function make(tag, properties, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, properties);
  element.append(...children);
  return element;
}

/** @param {Colour} colour */
export function css(colour) {
  return `rgb(${colour.join(' ')})`;
}

/** @param {Colour} colour */
export function swatch(colour) {
  const element = make('span', { className: 'swatch' });
  element.style.background = css(colour);
  return element;
}

/** @param {string} name A variable of the style sheet. */
export function themed(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}

/**
 * Clears a canvas, and returns a context that draws in CSS pixels at the screen's resolution.
 * @param {string} id
 * @param {number} [height]
 */
export function clearCanvas(id, height) {
  const canvas = /** @type {HTMLCanvasElement} */ (byId(id));
  if (height !== undefined) canvas.style.height = `${height}px`;
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext('2d'));
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = '12px system-ui, sans-serif';
  context.textBaseline = 'middle';
  return context;
}

/**
 * Shortens a text to a width.
 * @param {CanvasRenderingContext2D} context
 * @param {string} text
 * @param {number} width
 */
export function fitted(context, text, width) {
  let kept = text.slice(0, Math.ceil(width / 3));
  if (kept === text && context.measureText(text).width <= width) return text;
  for (let own; kept.length > 2 && (own = context.measureText(`${kept}…`).width) > width; ) {
    kept = kept.slice(0, Math.min(kept.length - 1, Math.floor((kept.length * width) / own)));
  }
  return kept.length > 2 ? `${kept}…` : '';
}

/**
 * Shows a tooltip beside the pointer, or hides it if there is nothing to show.
 * @param {Node[]} content
 * @param {MouseEvent} [event]
 */
export function showTooltip(content, event) {
  const tooltip = byId('tooltip');
  tooltip.replaceChildren(...content);
  tooltip.hidden = !content.length;
  if (!event) return;
  const beside = (/** @type {number} */ at, /** @type {number} */ size, /** @type {number} */ room) =>
    `${Math.max(4, at + 16 + size < room ? at + 16 : at - 12 - size)}px`;
  tooltip.style.left = '0';
  tooltip.style.left = beside(event.clientX, tooltip.offsetWidth, innerWidth);
  tooltip.style.top = beside(event.clientY, tooltip.offsetHeight, innerHeight);
}

/** @param {unknown} error */
export function showError(error) {
  byId('error').textContent = error instanceof Error ? error.message : String(error);
  byId('error').hidden = false;
}
