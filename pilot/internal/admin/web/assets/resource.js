// One resource, as a proxy is served it.

import { h } from "./dom.js";
import { issuesCard } from "./issues.js";
import { locate } from "./locate.js";
import { card, facts, label, proxyLink, refText, short } from "./parts.js";
import { ask } from "./peers.js";
import { yamlBlock } from "./yaml.js";

/** @type {import("./app.js").Page} */
export async function resourcePage({ type = "", name = "", origin, proxy: id, stream, replica }, fleet) {
  const proxy = id || stream ? (await locate(fleet, { id, stream, replica })).proxy : undefined;
  const { resources } = await ask(fleet, proxy?.replica, "resources", { type, name, proxy: proxy && `#${proxy.stream}` });
  const resource = resources.find((one) => one.origin === origin) ?? resources[0]; // each match may have its own
  if (!resource) return h("p.empty", {}, "This resource is not served.");
  return [
    h("h1", {}, resource.name),
    h("section.card", { "aria-label": "About" }, h("div.body", {}, facts({
      Type: label(resource.type),
      "Served to": proxy && proxyLink(proxy),
      From: resource.origin && h("code", {}, resource.origin),
      Match: resource.scope,
      Overrides: resource.overrides?.map((ref) => h("div", {}, refText(ref))),
      Patches: resource.patches?.map((origin) => h("div", {}, h("code", {}, origin))),
      Version: short(resource.version),
    }))),
    issuesCard({ refusals: proxy?.refusals?.filter((refusal) => refusal.resources?.some((ref) => ref.type === type && ref.name === name)) }, fleet, proxy),
    card("content", "Content", resource.redacted && "sensitive values are redacted",
      h("div.body", {}, yamlBlock(resource.body))),
  ];
}
