// One proxy: where it stands, how its traffic flows, and why it was pushed to.

import { get } from "./client.js";
import { h } from "./dom.js";
import { bytes, count, duration, plural } from "./format.js";
import { graphFigure } from "./graph.js";
import { issuesCard, warningsCard } from "./issues.js";
import { ago, badge, card, facts, href, label, protocolName, revisionLink, searchBox, short, table } from "./parts.js";

/** @import { ProxyDetail, Push, TypeStatus } from "../api.js" */

const mostStreams = 12;

/** @type {import("./app.js").Page} */
export async function proxyPage({ id = "", stream = "", q = "" }) {
  const { streams } = await get("proxy", { id });
  const proxy = streams.find((candidate) => String(candidate.stream) === stream) ?? streams[0];
  if (!proxy) return h("p.empty", {}, "This proxy is not connected.");
  const graph = await get("graph", { id: `#${proxy.stream}`, q });
  const { types = [], pushes = [] } = proxy;
  return [
    h("div.heading", {},
      h("h1", {}, proxy.id || id), badge(proxy.state), proxy.canary && badge("canary"), proxy.fallback && badge("fallback")),
    streams.length > 1 && streamChoice(id, streams, proxy),
    h("section.card", { id: "about", "aria-label": "About" }, h("div.body", {}, facts({
      Cluster: proxy.cluster,
      Locality: proxy.locality,
      "Verified identity": proxy.identity ?? "none",
      Address: proxy.address,
      Client: proxy.agent,
      Protocol: protocolName(proxy.protocol),
      Revision: revisionLink(proxy.revision),
      Connected: ago(proxy.connected),
    }))),
    issuesCard(proxy),
    card("graph", "Traffic", searchBox("Filter by resource name", q), graphFigure(graph, id)),
    types.length > 0 && card("types", "Subscriptions", "",
      table(["Type", "State", "Sent", "Acknowledged", "Waiting on"], types.map(typeRow))),
    pushes.length > 0 && card("pushes", "Recent pushes", "newest first",
      table(["When", "Type", "Outcome", "Cause", "Resources", "Size", "Debounce", "Queue", "Answer"], pushes.map(pushRow))),
    warningsCard(proxy),
  ];
}

/**
 * A node has several streams if it does not use ADS, or shares its id.
 * @param {string} id
 * @param {ProxyDetail[]} streams
 * @param {ProxyDetail} shown
 */
function streamChoice(id, streams, shown) {
  return h("div.toolbar", { id: "streams" },
    h("nav.segments", { "aria-label": "Streams" }, streams.slice(0, mostStreams).map((stream) =>
      h("a", { href: href("proxies/proxy", { id, stream: String(stream.stream) }), "aria-current": stream === shown && "true" },
        `#${stream.stream}`))),
    h("span.muted", {}, `${plural(streams.length, "stream")} have this node id`));
}

/** @param {TypeStatus} status */
function typeRow({ type, state, sent, acked, waitingOn = [] }) {
  const waits = waitingOn.map((ref) => `${ref.type} ${ref.name}`).join(", ");
  return { cells: [label(type), badge(state), short(sent), short(acked), h("span.clip", { title: waits }, waits)] };
}

/** @param {Push} push */
function pushRow(push) {
  const cause = push.reasons?.map((reason) => (reason === "request" ? "the proxy asked" : reason)).join("; ");
  return {
    cells: [
      ago(push.at),
      label(push.type),
      badge(push.outcome),
      h("span.clip", { title: cause }, cause),
      count(push.resources),
      bytes(push.bytes),
      duration(push.debouncedMs),
      duration(push.queuedMs),
      push.answeredMs > 0 && duration(push.answeredMs),
    ],
  };
}
