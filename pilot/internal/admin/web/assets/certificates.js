// The certificates in service, the first to expire first.

import { href } from "./address.js";
import { get, serverNow } from "./client.js";
import { h } from "./dom.js";
import { count, duration } from "./format.js";
import { paged, pageSize } from "./pager.js";
import { badge, label, searchBox, second, table } from "./parts.js";

/** @type {import("./app.js").Page} */
export async function certificatesPage(params, { certificates: summary }) {
  const { q = "" } = params;
  const { list: { certificates }, pager } =
    await paged("certificates", params, "the first to expire first", (offset) => get("certificates", { q, offset: String(offset), limit: String(pageSize) }));
  return [
    h("div.heading", {}, h("h1", {}, "Certificates"),
      summary?.expired ? h("span.badge.bad", {}, `${count(summary.expired)} expired`) : "",
      summary?.expiring ? h("span.badge.warn", {}, `${count(summary.expiring)} expiring`) : ""),
    h("div.toolbar", { id: "filters" }, searchBox("Search by subject or resource name", q)),
    h("section.card", { id: "list", "aria-label": "Certificates" }, pager, certificates.length > 0
      ? table(["Subject", "State", "Expiry", "Resource"], certificates.map(row))
      : h("p.empty", {}, q ? "No certificate matches." : "No certificate is served.")),
    h("p.muted", {}, "Certificates in files on the proxies' own machines are not known to the server."),
  ];
}

/** @param {import("../api.js").Certificate} certificate */
function row({ subject, ca, notAfter, expired, expiring, type, name, origin }) {
  const left = Date.parse(notAfter) - serverNow();
  return {
    cells: [
      [h("span.name", {}, subject), second(ca ? "CA bundle" : "Certificate chain")],
      badge(expired ? "expired" : expiring ? "expiring" : "valid"),
      [left > 0 ? `in ${duration(left)}` : `${duration(-left)} ago`, second(`${new Date(notAfter).toISOString().slice(0, 16).replace("T", " ")} UTC`)],
      [h("a", { href: href("proxies/resource", { type, name, origin }), "data-row": true }, `${label(type)} ${name}`), second(origin)],
    ],
  };
}
