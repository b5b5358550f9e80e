// The first page: is the fleet in sync, what is wrong, and how far is the rollout?

import { href } from "./address.js";
import { convergenceChart } from "./chart.js";
import { h, svg } from "./dom.js";
import { merge, refusalKey } from "./fleet.js";
import { count, plural, proxies } from "./format.js";
import { haltingRefusal, issuesCard, warningsCard } from "./issues.js";
import { ago, badge, card, facts, label, meter, states, tone } from "./parts.js";
import { askAll } from "./peers.js";
import { rolloutCard } from "./rollout.js";
import { sharesCard, sharesText } from "./shares.js";
import { verdict } from "./verdict.js";

/** @import { Status } from "../api.js" */
/** @import { Fleet } from "./fleet.js" */

/** @type {import("./app.js").Page} */
export async function overviewPage(_, fleet) {
  const samples = (await askAll(fleet, "convergence")).map(({ answer }) => answer.samples);
  return [
    summary(fleet),
    issuesCard({ ...fleet, refusals: merge([haltingRefusal(fleet), fleet.refusals], refusalKey, (a, b) => (b.count > a.count ? b : a)) }, fleet),
    h("div.columns.even", { id: "columns" },
      rolloutCard(fleet, true),
      card("convergence", "Convergence time", samples.length > 1 ? "on the slowest replica" : "from a change to its acknowledgement", convergenceChart(samples))),
    sharesCard(fleet),
    h("div.columns.even", { id: "inventory" }, sourcesCard(fleet), servedCard(fleet)),
    warningsCard(fleet),
  ];
}

const icons = {
  good: "M6 12.5l4 4 8-9",
  busy: "M5 12h14M13 6l6 6-6 6",
  warn: "M12 5.5v8M12 18v.5",
  bad: "M7 7l10 10M17 7L7 17",
  idle: "M7 12h10",
};

/** @param {Fleet} status */
function summary(status) {
  const { title, tone: verdictTone } = verdict(status);
  const fleet = status.proxies;
  const earlier = ["halted", "aborted", "rolled-back", "frozen"].includes(status.rollout.phase);
  const detail = sharesText(status) || (fleet.total
    ? `${count(fleet.synced)} of ${proxies(fleet.total)} in sync${earlier ? ", on an earlier revision" : ""}`
    : [h("code", {}, "pilot bootstrap"), " prints the config that attaches an Envoy."]);
  return h("section.card.summary", { id: "summary", "aria-label": "Fleet" },
    h(`div.verdict.${verdictTone}`, {},
      svg("svg", { viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: icons[verdictTone] })),
      h("div", {}, h("h1", { "aria-live": "polite" }, title), h("p.muted", {}, status.notReady ?? detail))),
    h("div.tiles", {}, states.map((state) =>
      h(`a.tile.${fleet[state] ? tone(state) : "idle"}`, { href: href("proxies", { state }) },
        h("span.dot", {}, label(state)), h("b", {}, count(fleet[state]))))),
    meter(states.map((state) => [tone(state), fleet[state]])));
}

/** @param {Status} status */
function sourcesCard({ sources = [], documents }) {
  return card("sources", "Sources", plural(documents, "document"), h("ul.list", {}, sources.map((source) =>
    h("li.issue", {},
      badge(source.stale ? "stale" : source.synced ? "synced" : "syncing"),
      h("div", {}, h("code", {}, source.name), source.message && h("p.muted", {}, source.message)),
      h("span.muted", {}, source.kind !== source.name && source.kind)))));
}

/** Where one resource holds many of what its type is named for. @type {Partial<Record<string, string>>} */
const typeNames = { endpoint: "Endpoint sets", route: "Route tables" };

/** @param {Fleet} fleet */
function servedCard({ resources = {}, replicas, certificates, version, started }) {
  const counts = Object.entries(resources).map(([type, n]) => [typeNames[type] ?? `${label(type)}s`, n > 0 && count(n)]);
  return card("served", "In service", h("span", {}, `pilot ${version}, started `, ago(started)),
    h("div.body", {}, facts({
      Replicas: h("a", { href: "#/replicas" }, count(replicas.length || 1)),
      ...Object.fromEntries(counts),
      Certificates: certificates && h("a", { href: "#/certificates" }, count(certificates.total)),
    })));
}
