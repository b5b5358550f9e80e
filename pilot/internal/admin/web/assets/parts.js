// Pieces that several pages share.

import { query, serverNow } from "./client.js";
import { h } from "./dom.js";
import { abridge, capitalize, clock, count, duration } from "./format.js";

/** @import { Ref, State } from "../api.js" */
/** @import { Content } from "./dom.js" */

/** @type {State[]} */
export const states = ["synced", "pending", "stuck", "lacking", "refusing"];

/** @type {Partial<Record<string, string>>} */
const tones = {
  synced: "good", acked: "good", complete: "good", added: "good", serving: "good",
  pending: "busy", syncing: "busy", progressing: "busy", sent: "busy", changed: "busy", canary: "busy",
  stuck: "warn", stale: "warn", warning: "warn", paused: "warn", aborted: "warn", "rolled-back": "warn",
  frozen: "warn", held: "warn", fallback: "warn", withheld: "warn",
  lacking: "bad", missing: "warn", expired: "bad", refusing: "bad", refused: "bad", halted: "bad", error: "bad", removed: "bad",
};

/**
 * The class that colours a word of the API.
 * @param {string} word
 */
export const tone = (word) => tones[word] ?? "idle";

/** @param {string} word */
export const label = (word) => capitalize(word.replace("-", " "));

/** @param {string} protocol */
export const protocolName = (protocol) => ({ sotw: "State of the world", delta: "Delta", rest: "REST" })[protocol] ?? protocol;

/** @param {string} word */
export const badge = (word) => h(`span.badge.${tone(word)}`, {}, label(word));

/**
 * @param {string} path
 * @param {Record<string, string>} [params]
 */
export const href = (path, params = {}) => `#/${path}${query(params)}`;

/**
 * @param {string} id
 * @param {string} title
 * @param {Content} aside shown beside the title
 * @param {...Content} content
 */
export function card(id, title, aside, ...content) {
  return h("section.card", { id, "aria-label": title },
    h("header", {}, h("h2", {}, title), h("div.aside", {}, aside)), ...content);
}

/**
 * @param {string[]} headings
 * @param {{id?: string, cells: Content[]}[]} rows
 */
export function table(headings, rows) {
  return h("div.scroll", { tabindex: 0 }, h("table", {},
    h("thead", {}, h("tr", {}, headings.map((heading) => h("th", { scope: "col" }, heading)))),
    h("tbody", {}, rows.map(({ id, cells }) => h("tr", { id }, cells.map((cell) => h("td", {}, cell)))))));
}

/**
 * Names and their values, without those that have none.
 * @param {Record<string, Content>} values
 */
export function facts(values) {
  return h("dl.facts", {}, Object.entries(values).map(([name, value]) =>
    Boolean(value) && h("div", {}, h("dt", {}, name), h("dd", {}, value))));
}

/** @param {string | undefined} time */
export function ago(time) {
  if (!time) return undefined;
  const seconds = Math.floor((serverNow() - Date.parse(time)) / 1000);
  return h("time", { datetime: time, title: clock(time) }, seconds < 2 ? "just now" : `${duration(seconds * 1000)} ago`);
}

/**
 * A hash, cut to what a person can compare.
 * @param {string | undefined} hash
 */
export const short = (hash) => hash && h("code.hash", { title: hash }, hash.slice(0, 12));

/** @param {string | undefined} name */
export const revisionLink = (name) => name && h("a", { href: href("revisions", { to: name }) }, short(name));

/** @param {string} id */
export const proxyLink = (id) => h("a.name", { href: href("proxies/proxy", { id }), title: id, "data-row": true }, abridge(id));

/** @param {Ref} ref */
export const refText = (ref) => [`${label(ref.type)} `, h("code", {}, ref.name), ref.origin && " at ", ref.origin && h("code.place", {}, ref.origin)];

/**
 * @param {string} description
 * @param {string} value
 */
export function searchBox(description, value) {
  return h("form.search", { role: "search" }, h("input", {
    id: "search", type: "search", "data-param": "q", value,
    placeholder: description, "aria-label": description, autocomplete: "off", spellcheck: "false",
  }));
}

/**
 * A bar that is divided in proportion. A part never gets too thin to see.
 * @param {[tone: string, size: number][]} parts
 */
export function meter(parts) {
  return h("div.meter", { "aria-hidden": "true" },
    parts.map(([partTone, size]) => size > 0 && h(`i.${partTone}`, { style: `flex-grow: ${size}` })));
}

/**
 * Ends a list that was cut short, if it was.
 * @param {string} tag
 * @param {number} left how many items are not shown
 * @param {string} command one that shows them all
 */
export function andMore(tag, left, command) {
  return left > 0 && h(`${tag}.muted`, {}, `And ${count(left)} more, which `, h("code", {}, command), " lists.");
}
