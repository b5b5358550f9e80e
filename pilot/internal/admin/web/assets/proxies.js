// The list of proxies. The replicas search, sort and page it, so the
// browser's work does not grow with the fleet.

import { href } from "./address.js";
import { get } from "./client.js";
import { h } from "./dom.js";
import { merge, sumCounts } from "./fleet.js";
import { count } from "./format.js";
import { paged, pageSize } from "./pager.js";
import { ago, badge, label, protocolName, proxyLink, searchBox, second, short, states, table, tone } from "./parts.js";
import { ask, askAll } from "./peers.js";

/** @import { Proxy, ProxyList } from "../api.js" */
/** @import { Fleet } from "./fleet.js" */

/** @type {import("./app.js").Page} */
export async function proxiesPage(params, fleet) {
  const { q = "", state = "" } = params;
  const { list: { counts, proxies }, pager } = await paged("proxies", params, "problems first", (offset) => load(fleet, q.trim(), state, offset));

  /**
   * @param {string} value
   * @param {number} n
   */
  const filter = (value, n) => h("a", { href: href("proxies", { q, state: value }), "aria-current": value === state && "true" },
    value ? h(`span.dot.${n ? tone(value) : "idle"}`, {}, label(value)) : "All", " ", h("span.muted", {}, count(n)));

  return [
    h("h1", {}, "Proxies"),
    h("div.toolbar", { id: "filters" },
      searchBox("Search by id, cluster, address, identity or revision", q),
      h("nav.segments", { "aria-label": "Filter by state" }, filter("", counts.total), states.map((name) => filter(name, counts[name])))),
    h("section.card", { id: "list", "aria-label": "Proxies" }, pager, proxies.length > 0
      ? table(["Proxy", "State", "Cluster", "Revision", "Client", "Connected"], proxies.map(row))
      : h("p.empty", {}, fleet.proxies.total ? "No proxy matches." : "No proxy is connected.")),
  ];
}

/**
 * The fleet's list is in order of state, replica and id. So each replica's counts tell which of its
 * rows a page needs, and a late page costs no more than the first.
 * @param {Fleet} fleet
 * @param {string} q
 * @param {string} state
 * @param {number} offset
 * @returns {Promise<ProxyList>}
 */
async function load(fleet, q, state, offset) {
  const limit = String(pageSize);
  if (fleet.answering.length === 1) {
    const list = await get("proxies", { q, state, offset: String(offset), limit });
    return { ...list, proxies: list.proxies.map((proxy) => ({ ...proxy, replica: fleet.self })) };
  }
  const heads = await askAll(fleet, "proxies", { q, state, limit: "0" });
  const parts = [];
  let passed = 0;
  for (const name of states.toReversed().filter((candidate) => !state || candidate === state)) {
    for (const { replica, answer: { counts } } of heads) {
      const [from, to] = [Math.max(0, offset - passed), Math.min(counts[name], offset + pageSize - passed)];
      if (from < to) {
        parts.push(ask(fleet, replica, "proxies", { q, state: name, offset: String(from), limit })
          .then(({ proxies }) => proxies.slice(0, to - from).map((proxy) => ({ ...proxy, replica }))));
      }
      passed += counts[name];
    }
  }
  // A proxy that changes its state meanwhile may come twice.
  const proxies = merge(await Promise.all(parts), ({ replica, stream }) => [replica, stream]);
  return { matched: passed, counts: sumCounts(heads.map(({ answer }) => answer.counts)), proxies };
}

/** @param {Proxy} proxy */
function row(proxy) {
  return {
    id: `stream-${proxy.replica}-${proxy.stream}`,
    cells: [
      [proxyLink(proxy), second(proxy.address)],
      [badge(proxy.state), proxy.canary && badge("canary"), proxy.fallback && badge("fallback"), second(proxy.detail)],
      [proxy.cluster, second(proxy.locality)],
      short(proxy.revision),
      [proxy.agent, second(protocolName(proxy.protocol))],
      [ago(proxy.connected), second(proxy.replica && `to ${proxy.replica}`)],
    ],
  };
}
