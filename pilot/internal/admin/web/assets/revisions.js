// The history of revisions, and what changed between any two.

import { actionButtons } from "./actions.js";
import { address, amend, href } from "./address.js";
import { changeList, compare } from "./changes.js";
import { get } from "./client.js";
import { h } from "./dom.js";
import { clock, plural, proxies } from "./format.js";
import { haltingRefusal, issuesCard } from "./issues.js";
import { ago, badge, card, facts, short } from "./parts.js";
import { countByRevision } from "./shares.js";

/** @import { Revision } from "../api.js" */
/** @import { Params } from "./address.js" */
/** @import { Fleet } from "./fleet.js" */

/** @type {import("./app.js").Page} */
export async function revisionsPage(params, fleet) {
  const { revisions } = await get("history");
  const to = params.to ? find(revisions, params.to, params.at) : revisions[0] ?? "No revision has been served yet.";
  const chosen = typeof to === "string" ? undefined : to;
  // A revision that arrives later must not replace the one that is being read.
  const now = address();
  if (chosen && !params.at && now.path === "revisions" && now.params.to === params.to) amend({ to: chosen.name, at: chosen.at });
  return [
    h("h1", {}, "Revisions"),
    h("div.split", { id: "split" },
      card("history", "History", "newest first",
        h("ol.list", { "data-pane": true }, revisions.map((revision) => entry(revision, revision === to, fleet)))),
      h("div.stack", { id: "chosen", "data-chosen": Boolean(params.to) },
        typeof to === "string" ? noChanges(to) : await details(to, revisions, params, fleet))),
  ];
}

/**
 * Returns the entry whose name starts with a prefix, or says why there is none.
 * @param {Revision[]} revisions
 * @param {string} prefix
 * @param {string} [at] tells apart the times that one revision was served
 */
function find(revisions, prefix, at) {
  const fitting = revisions.filter(({ name }) => name.startsWith(prefix.trim().toLowerCase()));
  const names = [...new Set(fitting.map(({ name }) => name))];
  if (names.length > 1) return `“${prefix}” starts several revisions: ${names.join(", ")}.`;
  return fitting.find((revision) => revision.at === at) ?? fitting[0] ??
    `The history has no revision “${prefix}”. It keeps only the newest, and none that was replaced within seconds.`;
}

/**
 * @param {Revision} revision
 * @param {boolean} shown
 * @param {Fleet} fleet
 */
function entry(revision, shown, fleet) {
  const { name, at, serving, latest, outcome, refused, cause } = revision;
  const served = (serving || latest && name !== fleet.rollout.serving) && countByRevision(fleet).get(name);
  return h("li", { id: `entry-${name}-${at}` },
    h("a.revision", { href: href("revisions", { to: name, at }), "aria-current": shown && "true", "data-row": true },
      h("span.line", {}, short(name), serving && badge("serving"), outcome && outcome !== "good" && badge(outcome),
        refused && outcome === "good" && badge("refused")),
      h("small", {}, cause),
      h("small", {}, ago(at), served ? ` · ${proxies(served)}` : "")));
}

/**
 * @param {Revision} to
 * @param {Revision[]} revisions
 * @param {Params} params
 * @param {Fleet} fleet
 */
async function details(to, revisions, params, fleet) {
  const from = params.from
    ? find(revisions, params.from)
    : revisions[revisions.indexOf(to) + 1] ?? "No earlier revision is kept to compare this one with.";
  const { serving, latest } = fleet.rollout;
  const earlier = to.name !== latest && (to.name !== serving || !fleet.rollout.rollback) && to.outcome !== "marked-bad";
  const choice = h("form.line", {},
    h("select", { id: "from", "data-param": "from", "aria-label": "Compare with" },
      typeof from === "string" && h("option", { value: "", selected: true }, "Compare with…"),
      revisions.map((revision) => h("option", { id: `from-${revision.at}`, value: revision.name, selected: revision === from },
        `${revision.name.slice(0, 12)}, ${clock(revision.at)}`))),
    "→", short(to.name));
  return [
    card("revision", `Revision ${to.name}`, earlier && actionButtons(fleet, ["rollback"], to.name), h("div.body", {},
      facts({ Outcome: to.outcome && badge(to.outcome), Made: clock(to.at), Cause: to.cause, Author: to.author, Commit: short(to.commit) }),
      to.why && h("p.note.warn", {}, to.why))),
    to.latest && issuesCard({ refusals: haltingRefusal(fleet) }, fleet),
    typeof from === "string" ? noChanges(from, choice) : await comparison(from, to, params, choice),
  ];
}

/**
 * @param {string} why
 * @param {Element} [choice]
 */
const noChanges = (why, choice) => card("changes", "Changes", choice, h("p.empty", {}, why));

/**
 * @param {Revision} from
 * @param {Revision} to
 * @param {Params} params may name a resource to show first
 * @param {Element} choice
 */
async function comparison(from, to, { resource }, choice) {
  const diff = await compare(from.name, to.name);
  const changes = diff.changes.toSorted((a, b) => Number(b.name === resource) - Number(a.name === resource));
  return card("changes", plural(changes.length, "changed resource"), choice, changeList({ ...diff, changes }));
}
