// The Gateways and routes of the Kubernetes Gateway API.

import { href } from "./address.js";
import { get } from "./client.js";
import { h } from "./dom.js";
import { plural } from "./format.js";
import { paged, pageSize } from "./pager.js";
import { badge, card, searchBox, second, table } from "./parts.js";

/** @import { GatewayObject, Status } from "../api.js" */

/** @param {Status} status */
export const readsGateways = ({ sources = [] }) => sources.some(({ kind }) => kind === "gateway-api");

/** @type {import("./app.js").Page} */
export async function gatewaysPage(params) {
  const { q = "" } = params;
  const { list: { gateways = [], gatewayCount, routes = [] }, pager } = await paged("gateways", params, "problems first", async (offset) => {
    const list = await get("gateways", { q, offset: String(offset), limit: String(pageSize) });
    return { ...list, matched: list.routeCount };
  });
  const shown = gatewayCount > gateways.length ? `the first ${gateways.length} of ` : "";
  return [
    h("h1", {}, "Gateways"),
    h("div.toolbar", { id: "filters" }, searchBox("Search by name, hostname, Gateway or backend", q)),
    card("gateways", "Gateways", shown + plural(gatewayCount, "Gateway"), gateways.length > 0
      ? table(["Gateway", "State", "Listeners", "Hostnames", "Addresses"], gateways.map(gatewayRow))
      : h("p.empty", {}, q ? "No Gateway matches." : "No Gateway has a class of this controller.")),
    card("routes", "Routes", "", pager, routes.length > 0
      ? table(["Route", "State", "Hostnames", "Attached to", "Backends"], routes.map(routeRow))
      : h("p.empty", {}, q ? "No route matches." : "No route is attached to these Gateways.")),
  ];
}

/** @param {string[]} [names] */
const each = (names = []) => names.map((name) => h("div", {}, name));

/** @param {GatewayObject} object */
function state({ faults }) {
  return faults?.map(({ part, condition, reason, message }) => h("div.fault", {},
    h(`span.badge.${reason === "Pending" ? "busy" : "bad"}`, {}, reason),
    second([part, condition.replace(/.*\//, ""), message].filter(Boolean).join(": ")))) ?? badge("ready");
}

/** @param {GatewayObject} gateway */
function gatewayRow(gateway) {
  const { name, listeners = [] } = gateway;
  return {
    id: `gateway-${name}`,
    cells: [
      [h("a.name", { href: href("gateways", { q: name }), "data-row": true }, name), h("small", {}, h("a", { href: href("proxies", { q: name }) }, "Its proxies"))],
      state(gateway),
      listeners.map((listener) => h("div", {}, `${listener.name} `, h("span.muted", {}, `${listener.protocol} ${listener.port}, ${plural(listener.routes, "route")}`))),
      each(gateway.hostnames ?? ["any"]),
      each(gateway.addresses),
    ],
  };
}

/** @param {GatewayObject} route */
function routeRow(route) {
  return {
    id: `route-${route.kind}-${route.name}`,
    cells: [[h("span.name", {}, route.name), second(route.kind)], state(route), each(route.hostnames ?? ["any"]), each(route.parents), each(route.backends)],
  };
}
