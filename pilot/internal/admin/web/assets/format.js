// Numbers and times as people read them.

const numbers = new Intl.NumberFormat("en");

/** @param {number} n */
export const count = (n) => numbers.format(n);

/**
 * @param {number} n
 * @param {string} one
 * @param {string} [many]
 */
export const plural = (n, one, many = `${one}s`) => `${count(n)} ${n === 1 ? one : many}`;

/** @param {number} n */
export const proxies = (n) => plural(n, "proxy", "proxies");

/** @param {number} ms */
export function duration(ms) {
  if (ms < 999.5) return `${round(ms)} ms`;
  const seconds = ms / 1000;
  if (seconds < 60) return `${round(seconds)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 48 * 3600) return `${Math.floor(seconds / 3600)} h`;
  return `${Math.floor(seconds / 86400)} days`;
}

/** @param {number} n */
export function bytes(n) {
  if (n < 1024) return `${n} B`;
  return n < 1024 ** 2 ? `${round(n / 1024)} KiB` : `${round(n / 1024 ** 2)} MiB`;
}

/** @param {number} n */
const round = (n) => Number(n.toFixed(n < 10 ? 1 : 0));

/**
 * The time of day, with the date unless it is today.
 * @param {string} time
 */
export function clock(time) {
  const date = new Date(time);
  const today = date.toDateString() === new Date().toDateString();
  const day = today ? "" : `${date.toLocaleDateString("en", { month: "short", day: "numeric" })} `;
  return day + date.toLocaleTimeString("en", { hourCycle: "h23" });
}

/** @param {string} text */
export const capitalize = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/**
 * Cuts a long name in the middle, since names often differ only at the end.
 * @param {string} name
 */
export function abridge(name) {
  const characters = [...name];
  return characters.length > 36 ? `${characters.slice(0, 20).join("")}…${characters.slice(-15).join("")}` : name;
}

/**
 * The next number that reads well on an axis.
 * @param {number} value
 */
export function roundUp(value) {
  const magnitude = 10 ** Math.floor(Math.log10(value));
  return magnitude * ([1, 2, 3, 4, 5].find((factor) => factor * magnitude >= value) ?? 10);
}
