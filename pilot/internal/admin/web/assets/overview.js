// The first page: is the fleet in sync, what is wrong, and how far is the rollout?

import { convergenceChart } from "./chart.js";
import { get, serverNow } from "./client.js";
import { h, svg } from "./dom.js";
import { capitalize, count, duration, plural, proxies } from "./format.js";
import { issuesCard, warningsCard } from "./issues.js";
import { ago, badge, card, facts, href, label, meter, revisionLink, states, tone } from "./parts.js";

/** @import { Status } from "../api.js" */

/** @type {import("./app.js").Page} */
export async function overviewPage(_, status) {
  const { samples } = await get("convergence");
  return [
    summary(status),
    issuesCard({ ...status, refusals: refusalsOf(status) }),
    h("div.columns", { id: "columns" },
      card("convergence", "Convergence time", "from a change to its acknowledgement", convergenceChart(samples)),
      rolloutCard(status)),
    h("div.columns", { id: "inventory" }, sourcesCard(status), servedCard(status)),
    warningsCard(status),
  ];
}

/**
 * The refusal that halted a rollout stays in view after its proxies have gone back.
 * @param {Status} status
 */
function refusalsOf({ refusals = [], rollout: { refusal } }) {
  return refusal && !refusals.some(({ message }) => message === refusal.message) ? [refusal, ...refusals] : refusals;
}

/**
 * The one thing that an operator most needs to know.
 * @param {Status} status
 * @returns {{tone: "good" | "busy" | "warn" | "bad" | "idle", title: string}}
 */
export function verdict({ ready, proxies: fleet, rollout, held = [], sources = [], problems = [] }) {
  if (!ready) return { tone: "warn", title: "Not ready" };
  if (rollout.phase === "halted") return { tone: "bad", title: "Rollout halted" };
  if (fleet.refusing) return { tone: "bad", title: `${proxies(fleet.refusing)} refusing config` };
  if (fleet.lacking) return { tone: "bad", title: `${proxies(fleet.lacking)} lacking config` };
  if (problems.some(({ severity }) => severity === "error")) return { tone: "bad", title: "Some config cannot be served" };
  if (fleet.stuck) return { tone: "warn", title: `${proxies(fleet.stuck)} stuck` };
  if (held.length) return { tone: "warn", title: `${plural(held.length, "edit")} held` };
  if (rollout.phase === "rolled-back") return { tone: "warn", title: "Rolled back" };
  if (rollout.phase === "progressing") return { tone: "busy", title: "Rolling out" };
  if (rollout.phase !== "complete") return { tone: "warn", title: `Rollout ${rollout.phase}` };
  if (sources.some(({ stale }) => stale)) return { tone: "warn", title: "A source is out of reach" };
  if (fleet.pending) return { tone: "busy", title: `${proxies(fleet.pending)} updating` };
  if (!fleet.total) return { tone: "idle", title: "No proxies connected" };
  return { tone: "good", title: "Fleet in sync" };
}

const icons = {
  good: "M6 12.5l4 4 8-9",
  busy: "M5 12h14M13 6l6 6-6 6",
  warn: "M12 5.5v8M12 18v.5",
  bad: "M7 7l10 10M17 7L7 17",
  idle: "M7 12h10",
};

/** @param {Status} status */
function summary(status) {
  const { title, tone: verdictTone } = verdict(status);
  const fleet = status.proxies;
  const earlier = ["halted", "aborted", "rolled-back", "frozen"].includes(status.rollout.phase);
  const detail = fleet.total
    ? `${count(fleet.synced)} of ${proxies(fleet.total)} in sync${earlier ? ", on an earlier revision" : ""}`
    : [h("code", {}, "pilot bootstrap"), " prints the config that attaches an Envoy."];
  return h("section.card.summary", { id: "summary", "aria-label": "Fleet" },
    h(`div.verdict.${verdictTone}`, {},
      svg("svg", { viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: icons[verdictTone] })),
      h("div", {}, h("h1", { "aria-live": "polite" }, title), h("p.muted", {}, status.notReady ?? detail))),
    h("div.tiles", {}, states.map((state) =>
      h(`a.tile.${fleet[state] ? tone(state) : "idle"}`, { href: href("proxies", { state }) },
        h("span.dot", {}, label(state)), h("b", {}, count(fleet[state]))))),
    meter(states.map((state) => [tone(state), fleet[state]])));
}

/** @param {import("../api.js").Drain} drain */
function drainText({ address, zone, cluster, act: { reason } }) {
  return [address, zone && `zone ${zone}`, cluster && `of ${cluster}`, reason && `(${reason})`].filter(Boolean).join(" ");
}

/** @param {Status} status */
function rolloutCard({ rollout, proxies: fleet }) {
  const { phase, waves = [], wave } = rollout;
  if (!rollout.serving) return card("rollout", "Rollout", "", h("p.empty", {}, "No revision is served yet."));
  const inWaves = phase !== "complete" && phase !== "rolled-back" && phase !== "frozen";
  const { concerned, reached, acknowledged } =
    inWaves ? rollout : { concerned: fleet.total, reached: fleet.total, acknowledged: fleet.synced };
  const plan = waves.length ? "The next revision goes out in these waves." : "Each revision goes to all proxies at once.";
  const untilNext = rollout.nextWave ? Date.parse(rollout.nextWave) - serverNow() : 0;
  /** @param {number} number of a wave, from 1 */
  const stage = (number) => {
    if (!inWaves || number > wave) return "idle";
    return number < wave ? "good" : tone(phase);
  };
  return card("rollout", "Rollout", (phase !== "complete" || acknowledged === concerned) && badge(phase), h("div.body", {},
    facts({
      Serving: revisionLink(rollout.serving),
      Latest: rollout.latest !== rollout.serving && revisionLink(rollout.latest),
      Began: ago(rollout.since),
      Drained: rollout.drains && rollout.drains.map(drainText).join("; "),
      "Next wave": untilNext > 0 && `in ${duration(Math.ceil(untilNext / 1000) * 1000)}`,
    }),
    waves.length > 0 && h("ol.waves", { "aria-label": "Waves" }, waves.map((size, i) =>
      h(`li.${stage(i + 1)}`, { "aria-current": inWaves && i + 1 === wave && "step" },
        h("span.muted", {}, `Wave ${i + 1} `), h("b", {}, size.endsWith("%") ? size : proxies(Number(size)))))),
    concerned > 0 && h("div", {},
      meter([["good", acknowledged], [phase === "halted" ? "bad" : "busy", reached - acknowledged], ["rest", concerned - reached]]),
      h("p.caption", {}, `${count(acknowledged)} of ${proxies(concerned)} acknowledged`)),
    h("p.muted", {}, capitalize(rollout.message ?? (inWaves ? "" : plan)))));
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

/** @param {Status} status */
function servedCard({ resources = {}, views, version, started }) {
  const counts = Object.entries(resources).map(([type, n]) => [typeNames[type] ?? `${label(type)}s`, n > 0 && count(n)]);
  return card("served", "In service", [`pilot ${version}, started `, ago(started)],
    h("div.body", {}, facts({ Views: count(views), ...Object.fromEntries(counts) })));
}
