// One resource, as a proxy is served it.

import { get } from "./client.js";
import { h } from "./dom.js";
import { card, facts, label, proxyLink, refText, short } from "./parts.js";
import { yamlBlock } from "./yaml.js";

/** @type {import("./app.js").Page} */
export async function resourcePage({ type = "", name = "", proxy = "" }) {
  const { resources: [resource] } = await get("resources", { type, name, proxy });
  if (!resource) return h("p.empty", {}, "This resource is not served.");
  return [
    h("h1", {}, resource.name),
    h("section.card", { "aria-label": "About" }, h("div.body", {}, facts({
      Type: label(resource.type),
      "Served to": proxy && proxyLink(proxy),
      From: resource.origin && h("code", {}, resource.origin),
      Match: resource.scope,
      Overrides: resource.overrides?.map((ref) => h("div", {}, refText(ref))),
      Version: short(resource.version),
    }))),
    card("content", "Content", resource.redacted && "sensitive values are redacted",
      h("div.body", {}, yamlBlock(resource.body))),
  ];
}
