// The list of proxies. The server searches, sorts and pages it, so the
// browser's work does not grow with the fleet.

import { get } from "./client.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { ago, badge, href, label, protocolName, proxyLink, searchBox, short, states, table, tone } from "./parts.js";

const pageSize = 50;

/** @type {import("./app.js").Page} */
export async function proxiesPage({ q = "", state = "", page: pageText }, status) {
  const page = Math.max(1, Math.floor(Number(pageText)) || 1);
  const offset = (page - 1) * pageSize;
  const { matched, proxies } = await get("proxies", { q, state, offset: String(offset), limit: String(pageSize) });

  /**
   * @param {string} value
   * @param {number} n
   */
  const filter = (value, n) => h("a", { href: href("proxies", { q, state: value }), "aria-current": value === state && "true" },
    value ? h(`span.dot.${n ? tone(value) : "idle"}`, {}, label(value)) : "All", " ", h("span.muted", {}, count(n)));
  /**
   * @param {string} text
   * @param {number} to
   */
  const turn = (text, to) => (to >= 1 && (to - 1) * pageSize < matched
    ? h("a.button", { href: href("proxies", { q, state, page: String(to) }) }, text)
    : h("span.button", {}, text));

  return [
    h("h1", {}, "Proxies"),
    h("div.toolbar", {},
      searchBox("Search by id, cluster, address or identity", q),
      h("nav.segments", { "aria-label": "Filter by state" },
        filter("", status.proxies.total), states.map((name) => filter(name, status.proxies[name])))),
    h("section.card", { "aria-label": "Proxies" },
      h("div.pager", {},
        h("span.muted", { role: "status" },
          proxies.length > 0 && `${count(offset + 1)}–${count(offset + proxies.length)} of ${count(matched)}, problems first`),
        turn("Previous", Math.min(page - 1, Math.ceil(matched / pageSize))), turn("Next", page + 1)),
      proxies.length > 0
        ? table(["Proxy", "State", "Cluster", "Revision", "Client", "Connected"], proxies.map(row))
        : h("p.empty", {}, status.proxies.total ? "No proxy matches." : "No proxy is connected.")),
  ];
}

/** @param {import("../api.js").Proxy} proxy */
function row(proxy) {
  return {
    id: `stream-${proxy.stream}`,
    cells: [
      [proxyLink(proxy.id || `#${proxy.stream}`), second(proxy.address)],
      [badge(proxy.state), proxy.canary && badge("canary"), proxy.fallback && badge("fallback"), second(proxy.detail)],
      [h("span.clip", { title: proxy.cluster }, proxy.cluster), second(proxy.locality)],
      short(proxy.revision),
      [h("span.clip", {}, proxy.agent), second(protocolName(proxy.protocol))],
      ago(proxy.connected),
    ],
  };
}

/** @param {string | undefined} text */
const second = (text) => text && h("small.clip", { title: text }, text);
