// A rollout: how far it has got, what each gate says, and how the canaries compare with the rest.

import { actionButtons } from "./actions.js";
import { changeList, compare } from "./changes.js";
import { orRefusal, serverNow, StatusError } from "./client.js";
import { h } from "./dom.js";
import { capitalize, count, duration, plural, proxies } from "./format.js";
import { haltingRefusal, issuesCard } from "./issues.js";
import { ago, badge, card, facts, label, meter, proxyLink, revisionLink, tone } from "./parts.js";
import { trafficCard } from "./plot.js";
import { sharesCard } from "./shares.js";

/** @import { Rollout, Verdict } from "../api.js" */
/** @import { Fleet } from "./fleet.js" */

const mostCanariesNamed = 12;

/** @param {Rollout} rollout */
const inWaves = ({ phase }) => !["complete", "rolled-back", "frozen"].includes(phase);

/** @type {import("./app.js").Page} */
export async function rolloutPage(_, fleet) {
  const { rollout } = fleet;
  const { serving, latest, verdicts = [] } = rollout;
  const diff = serving && latest && serving !== latest && await orRefusal(compare(serving, latest));
  return [
    h("h1", {}, "Rollout"),
    issuesCard({ refusals: haltingRefusal(fleet) }, fleet),
    inWaves(rollout) ? h("div.columns", { id: "columns" }, rolloutCard(fleet), gatesCard(verdicts)) : rolloutCard(fleet),
    inWaves(rollout) && trafficCard(verdicts),
    sharesCard(fleet),
    diff && card("changes", inWaves(rollout) ? "What it changes" : "What the sources hold back", "",
      diff instanceof StatusError ? h("p.empty", {}, capitalize(diff.message)) : changeList(diff)),
  ];
}

/**
 * @param {Fleet} fleet
 * @param {boolean} [brief] for the overview, which links to the rest
 */
export function rolloutCard(fleet, brief) {
  const { rollout, proxies: counts } = fleet;
  const { phase, waves = [], wave, canaries = [] } = rollout;
  if (!rollout.serving) return card("rollout", "Rollout", "", h("p.empty", {}, "No revision is served yet."));
  const running = inWaves(rollout);
  const { concerned, reached, acknowledged } = running ? rollout : { concerned: counts.total, reached: counts.total, acknowledged: counts.synced };
  const stopped = phase === "halted" || phase === "aborted";
  const plan = waves.length ? "The next revision goes out in these waves." : "Each revision goes to all proxies at once.";
  const untilNext = rollout.nextWave ? Date.parse(rollout.nextWave) - serverNow() : 0;
  /** @param {number} number of a wave, from 1 */
  const stage = (number) => {
    if (!running || number > wave) return "idle";
    return number < wave ? "good" : tone(phase);
  };
  const state = (phase !== "complete" || acknowledged === concerned) && badge(phase);
  return card("rollout", brief ? "Rollout" : "Progress", [brief && h("a", { href: "#/rollout" }, "Gates and canaries"), state], h("div.body", {},
    facts({
      Serving: revisionLink(rollout.serving),
      Latest: rollout.latest !== rollout.serving && revisionLink(rollout.latest),
      Began: ago(rollout.since),
      Drained: rollout.drains?.map(drainText).join("; "),
      "Next wave": untilNext > 0 && `in ${duration(Math.ceil(untilNext / 1000) * 1000)}`,
    }),
    waves.length > 0 && h("ol.waves", { "aria-label": "Waves" }, waves.map((size, i) =>
      h(`li.${stage(i + 1)}`, { "aria-current": running && i + 1 === wave && "step" }, waveText(size, i + 1)))),
    concerned > 0 && h("div", {},
      meter([[stopped ? tone(phase) : "good", acknowledged], [stopped ? tone(phase) : "busy", reached - acknowledged], ["rest", concerned - reached]]),
      h("p.caption", {}, running
        ? `Sent to ${count(reached)} of the ${proxies(concerned)} that it concerns; ${count(acknowledged)} acknowledged`
        : `${count(acknowledged)} of ${proxies(concerned)} acknowledged`)),
    !brief && running && canaries.length > 0 && h("p.muted", {}, "Canaries: ",
      canaries.slice(0, mostCanariesNamed).map((id, i) => [i > 0 && ", ", proxyLink({ id })]), reached > mostCanariesNamed && " and others"),
    stopped
      ? h(`p.note.${tone(phase)}`, {}, h("b", {}, `${label(phase)}: `), rollout.message, ". The canaries are back on the revision in service.")
      : h("p.muted", {}, capitalize(rollout.message ?? (running ? "" : plan))),
    actionButtons(fleet, ["pause", "resume", "retry", "promote", "override", "abort", ...(phase === "complete" ? ["rollback"] : [])]),
    !fleet.caller.mayChange && !brief && h("p.muted", {}, "You may read, but not change. Pausing, promoting and rolling back need the right to change.")));
}

/**
 * @param {string} size as in the flag --rollout
 * @param {number} number
 */
function waveText(size, number) {
  const [, promote, amount, selector] = /^(promote,)?(\d[\d.]*%?(?=@|$))?@?(.*)$/s.exec(size) ?? [];
  const share = amount?.endsWith("%") ? `${amount} of each view` : `${amount} in each view`;
  return [
    h("span.muted", {}, `Wave ${number}${promote ? ", once promoted" : ""} `),
    h("b", {}, !amount || amount === "100%" ? "All" : share),
    selector && h("span.muted", {}, ` with ${selector}`),
  ];
}

/** @param {import("../api.js").Drain} drain */
function drainText({ address, zone, cluster, act: { reason } }) {
  return [address, zone && `zone ${zone}`, cluster && `of ${cluster}`, reason && `(${reason})`].filter(Boolean).join(" ");
}

/** @param {Verdict[]} verdicts */
function gatesCard(verdicts) {
  return card("gates", "Gates", plural(verdicts.length, "verdict"), h("ul.list", {},
    verdicts.toSorted((a, b) => Number(b.answer === "halt") - Number(a.answer === "halt")).map(({ gate, answer, reason = "", inconclusive }) => h("li.issue.wide", {},
      badge(inconclusive && answer !== "halt" ? "inconclusive" : answer),
      h("div", {}, h("h3", {}, h("b", {}, capitalize(gate))), h("p.muted", {}, reason)))),
    h("li.muted", {}, "A gate that is not listed has nothing against this wave.")));
}
