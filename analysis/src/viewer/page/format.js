// Numbers as text.

/** @type {[number, string][]} */
const TIME_UNITS = [
  [1e9, 's'],
  [1e6, 'ms'],
  [1e3, 'µs'],
  [1, 'ns'],
];
const grouped = new Intl.NumberFormat('en', { maximumFractionDigits: 0 });
const significant = new Intl.NumberFormat('en', { maximumSignificantDigits: 3 });
const compact = new Intl.NumberFormat('en', { maximumSignificantDigits: 3, notation: 'compact' });

export const count = grouped.format;
export const brief = compact.format;

/**
 * @param {number} number
 * @param {string} noun Its plural ends in an added s.
 */
export function counted(number, noun) {
  return `${count(number)} ${noun}${number === 1 ? '' : 's'}`;
}

/** @param {number} nanoseconds */
export function duration(nanoseconds) {
  const [size, unit] =
    TIME_UNITS.find(([size]) => Math.abs(nanoseconds) >= 0.9995 * size) ?? TIME_UNITS[nanoseconds ? 3 : 0];
  return `${significant.format(nanoseconds / size)} ${unit}`;
}

/**
 * A time since the start of the run, with as many digits as tell apart times that are `step` from each other.
 * @param {number} nanoseconds
 * @param {number} step
 */
export function moment(nanoseconds, step = 1) {
  const digits = Math.min(9, Math.max(0, 9 - Math.floor(Math.log10(Math.max(1, step)) + 1e-9)));
  return `${(nanoseconds / 1e9).toFixed(digits).replace(/(\.\d{3}|\d{3}(?=\d{1,3}$)(?<=\.\d{6}))(?=\d)/g, '$1\u2009')} s`;
}

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(5, Math.floor(Math.log10(Math.max(1, bytes)) / 3));
  return `${significant.format(bytes / 1000 ** power)} ${['B', 'kB', 'MB', 'GB', 'TB', 'PB'][power]}`;
}

/** @param {number} share */
export function percent(share) {
  return `${(100 * share).toFixed(0)}%`;
}

/**
 * @param {number} value
 * @param {number} least
 * @param {number} most
 */
export function clamp(value, least, most) {
  return Math.max(least, Math.min(most, value));
}
