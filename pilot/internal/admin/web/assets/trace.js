// "Where does this request go?": the way of one request through the config that a proxy has.

import { orRefusal, StatusError } from "./client.js";
import { h } from "./dom.js";
import { capitalize, plural } from "./format.js";
import { locate } from "./locate.js";
import { andMore, badge, card, label, proxyLink, revisionLink, second } from "./parts.js";
import { ask, askAll } from "./peers.js";

/** @import { Endpoint, Step, Way } from "../api.js" */
/** @import { Params } from "./address.js" */
/** @import { Fleet } from "./fleet.js" */

/** @type {import("./app.js").Page} */
export async function tracePage(params, fleet) {
  const { url = "", method = "", headers = "", proxy = "", stream, replica } = params;
  const result = url ? await orRefusal(trace(params, fleet)) : [];
  const suggested = url ? [] : (await askAll(fleet, "proxies", { limit: "20" })).flatMap(({ answer }) => answer.proxies.map(({ id }) => id));
  return [
    h("h1", {}, "Where does this request go?"),
    h("form.card", { id: "request", "data-page": "trace", "aria-label": "Request" }, h("div.body.fields", {},
      h("label.slim", {}, "Method", h("input", { name: "method", value: method, placeholder: "GET", autocomplete: "off" })),
      h("label.wide", {}, "URL", h("input", { id: "url", name: "url", value: url, required: true, placeholder: "https://shop.example.com/cart", spellcheck: "false" })),
      h("label", {}, "Through proxy", h("input", { name: "proxy", value: proxy, required: !stream, list: "ids", placeholder: "node id", spellcheck: "false" })),
      h("label.whole", {}, "Headers, one on each line", h("textarea", { name: "headers", rows: 2, placeholder: "x-canary: true", spellcheck: "false" }, headers)),
      Object.entries({ stream, replica }).map(([name, value]) => h("input", { type: "hidden", name, value })),
      h("datalist", { id: "ids" }, [...new Set(suggested)].map((id) => h("option", { value: id }))),
      h("button.primary", { id: "trace" }, "Trace"),
      h("span.muted", {}, "The answer is worked out from config. No request is sent."))),
    ...(result instanceof StatusError ? [h("p.note.bad", { role: "alert" }, capitalize(result.message))] : result),
  ];
}

/**
 * @param {Params} params
 * @param {Fleet} fleet
 */
async function trace({ url, method, headers = "", proxy: id, stream, replica }, fleet) {
  const { proxy } = await locate(fleet, { id, stream, replica });
  const header = headers.split("\n").map((line) => line.trim());
  // A proxy that does not use ADS has several streams, which only its id names together.
  const name = String(proxy.stream) === stream && proxy.types?.length !== 1 ? `#${stream}` : proxy.id;
  const { ways, revision, view, notes = [] } = await ask(fleet, proxy.replica, "route", { proxy: name, url, method, header });
  return [
    h("p.muted", {}, "Through ", proxyLink(proxy), ", with revision ", revisionLink(revision), " in the view ", h("code", {}, view), "."),
    ...notes.map((note) => h("p.note.warn", {}, note)),
    ...ways.map((way, i) => wayCard(way, i, ways.length)),
  ];
}

/**
 * @param {Way} way
 * @param {number} index
 * @param {number} ways
 */
function wayCard(way, index, ways) {
  const { steps = [], endpoints = [], endpointCount = 0, mirrors } = way;
  const share = way.share < 1 && `${Number((100 * way.share).toFixed(1))}% of requests`;
  return card(`way-${index}`, (ways > 1 ? `${index + 1}. ` : "") + ending(way), [share, badge(way.outcome)], h("div.body", {},
    way.if?.map((condition) => h("p.note.busy", {}, `If ${condition}`)),
    h("ol.steps", {}, steps.map(step), h(`li.${way.outcome === "forwarded" ? "good" : "warn"}`, {},
      h("span.muted", {}, way.outcome === "forwarded" ? plural(endpointCount, "endpoint") : "End"),
      h("div", {},
        way.reason && h("p", {}, capitalize(way.reason)),
        way.location && h("p", {}, "Location: ", h("code", {}, way.location)),
        endpoints.map(endpoint), andMore("p", endpointCount - endpoints.length, "pilot get endpoints"),
        way.path && h("small", {}, "It arrives as ", h("code", {}, (way.host ?? "") + way.path)),
        second(mirrors && `A copy may go to ${mirrors.join(", ")}`))))));
}

/** @param {Way} way */
function ending({ outcome, cluster, status }) {
  return { forwarded: `To cluster ${cluster}`, answered: `Envoy answers ${status}`, closed: "The connection is closed", unknown: "Config alone cannot tell" }[outcome];
}

/** @param {Step} step */
function step({ type, name, origin, detail, doubt, misses = [], missCount = 0 }) {
  return h(`li.${name ? doubt ? "warn" : "busy" : "bad"}`, {}, h("span.muted", {}, label(type)), h("div", {},
    h("div.line", {}, name ? h("code.name", {}, name) : "Nothing matches", origin && h("code.place", {}, origin)),
    second(detail),
    misses.length > 0 && h("details", { open: !name }, h("summary", {}, `${missCount} passed over`),
      misses.map((miss) => h("small", {}, h("code", {}, miss.name), miss.origin && ` (${miss.origin})`, `: ${miss.why}`)))));
}

/** @param {Endpoint} endpoint */
function endpoint({ address, health, locality, priority, weight }) {
  const notes = [health?.toLowerCase(), locality, priority && `priority ${priority}`, weight && `weight ${weight}`].filter(Boolean);
  return h("div", {}, h("code", {}, address), " ", h("span.muted", {}, notes.join(", ")));
}
