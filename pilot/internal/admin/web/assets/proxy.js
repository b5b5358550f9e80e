// One proxy: where it stands, how its traffic flows, and why it was pushed to.

import { href } from "./address.js";
import { orRefusal, StatusError } from "./client.js";
import { h } from "./dom.js";
import { merge, refusalKey } from "./fleet.js";
import { bytes, capitalize, count, duration, plural } from "./format.js";
import { graphFigure } from "./graph.js";
import { haltingRefusal, issuesCard, warningsCard } from "./issues.js";
import { locate } from "./locate.js";
import { ago, badge, card, facts, label, protocolName, proxyHref, revisionLink, searchBox, short, streamParams, table } from "./parts.js";
import { ask } from "./peers.js";

/** @import { ProxyDetail, Push, TypeStatus } from "../api.js" */

const mostStreams = 12;

/** @type {import("./app.js").Page} */
export async function proxyPage(params, fleet) {
  const { id = "", q = "" } = params;
  const halting = haltingRefusal(fleet).filter((refusal) => refusal.proxies.includes(id));
  const found = await orRefusal(locate(fleet, params));
  if (found instanceof StatusError) {
    if (halting.length === 0) throw found;
    return [h("h1", {}, id), h("p.note.warn", {}, capitalize(found.message)), issuesCard({ refusals: halting }, fleet)];
  }
  const { proxy, streams, replaced } = found;
  const graph = await ask(fleet, proxy.replica, "graph", { id: `#${proxy.stream}`, q });
  const { types = [], pushes = [] } = proxy;
  return [
    h("div.heading", { id: "heading" },
      h("h1", {}, proxy.id || `#${proxy.stream}`), badge(proxy.state), proxy.canary && badge("canary"), proxy.fallback && badge("fallback"),
      h("a.button.end", { href: href("trace", { proxy: proxy.id, ...streamParams(proxy) }) }, "Trace a request")),
    replaced && h("p.note.busy", {}, "The stream that this link names has ended. This is the newest one with its node id."),
    streams.length > 1 && streamChoice(streams, proxy),
    h("section.card", { id: "about", "aria-label": "About" }, h("div.body", {}, facts({
      Cluster: proxy.cluster,
      Locality: proxy.locality,
      "Verified identity": proxy.identity ?? "none",
      Address: proxy.address,
      Client: proxy.agent,
      Protocol: protocolName(proxy.protocol),
      Revision: revisionLink(proxy.revision),
      Replica: proxy.replica,
      Connected: ago(proxy.connected),
    }))),
    issuesCard({ ...proxy, refusals: merge([proxy.refusals, halting], refusalKey) }, fleet, proxy),
    card("graph", "Traffic", searchBox("Filter by resource name", q), graphFigure(graph, proxy)),
    types.length > 0 && card("types", "Subscriptions", "",
      table(["Type", "State", "Sent", "Acknowledged", "Waiting on"], types.map(typeRow))),
    pushes.length > 0 && card("pushes", "Recent pushes", "newest first",
      table(["When", "Type", "Outcome", "Cause", "Resources", "Size", "Debounce", "Queue", "Answer"], pushes.map(pushRow))),
    warningsCard(proxy),
  ];
}

/**
 * A node has several streams if it does not use ADS, or shares its id.
 * @param {ProxyDetail[]} streams
 * @param {ProxyDetail} shown
 */
function streamChoice(streams, shown) {
  return h("div.toolbar", { id: "streams" },
    h("nav.segments", { "aria-label": "Streams" }, streams.slice(0, mostStreams).map((stream) =>
      h("a", { href: proxyHref(stream), "aria-current": stream === shown && "true" },
        stream.address || `#${stream.stream}`))),
    h("span.muted", {}, `${plural(streams.length, "stream")} have this node id`));
}

/** @param {TypeStatus} status */
function typeRow({ type, state, sent, acked, waitingOn = [] }) {
  const waits = waitingOn.map((ref) => `${ref.type} ${ref.name}`).join(", ");
  return { cells: [label(type), badge(state), short(sent), short(acked), waits] };
}

/** @param {Push} push */
function pushRow(push) {
  const cause = push.reasons?.map((reason) => (reason === "request" ? "the proxy asked" : reason)).join("; ");
  return {
    cells: [
      ago(push.at),
      label(push.type),
      badge(push.outcome),
      h("div.cause", {}, cause),
      count(push.resources),
      bytes(push.bytes),
      duration(push.debouncedMs),
      duration(push.queuedMs),
      push.answeredMs > 0 && duration(push.answeredMs),
    ],
  };
}
