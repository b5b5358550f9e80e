// Pieces that several pages share.

import { href } from "./address.js";
import { serverNow } from "./client.js";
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
  pass: "good", good: "good", ready: "good", reachable: "good", valid: "good", forwarded: "good",
  wait: "busy", "rolling-out": "busy", leader: "busy", revision: "busy", answered: "busy",
  inconclusive: "warn", suspect: "warn", waiting: "warn", expiring: "warn", draining: "warn", differs: "warn", silent: "warn",
  "not-ready": "warn", unknown: "warn", pause: "warn", abort: "warn", rollback: "warn", freeze: "warn", drain: "warn",
  halt: "bad", harm: "bad", gone: "bad", unreachable: "bad", closed: "bad", "marked-bad": "bad",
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
 * On a narrow screen each row becomes a block, in which every cell has its heading.
 * @param {string[]} headings
 * @param {{id?: string, cells: Content[]}[]} rows
 */
export function table(headings, rows) {
  return h("div.scroll", { tabindex: 0 }, h("table", {},
    h("thead", {}, h("tr", {}, headings.map((heading) => h("th", { scope: "col" }, heading)))),
    h("tbody", {}, rows.map(({ id, cells }) => h("tr", { id }, cells.map((cell, i) =>
      h("td", { "data-label": headings[i] }, h("div", {}, cell))))))));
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

/** @typedef {{id: string, stream?: number, replica?: string}} Which a node id, and which of its streams is meant */

/** @param {Which} proxy */
export const streamParams = ({ stream, replica }) => ({ stream: stream?.toString(), replica });

/** @param {Which} proxy */
export const proxyHref = (proxy) => href("proxies/proxy", { id: proxy.id, ...streamParams(proxy) });

/** @param {Which} proxy */
export const proxyLink = (proxy) => h("a.name", { href: proxyHref(proxy), title: proxy.id, "data-row": true }, abridge(proxy.id || `#${proxy.stream}`));

/**
 * @param {Ref} ref
 * @param {Which} proxy
 */
export const resourceHref = ({ type, name }, proxy) => href("proxies/resource", { type, name, proxy: proxy.id, ...streamParams(proxy) });

/**
 * A second line, for a cell of a table.
 * @param {string | undefined} text
 */
export const second = (text) => text && h("small", {}, text);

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
