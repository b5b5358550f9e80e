// What is held, refused or otherwise wrong, each with its place.

import { actionButtons } from "./actions.js";
import { href } from "./address.js";
import { h } from "./dom.js";
import { refusalKey } from "./fleet.js";
import { count, plural, proxies } from "./format.js";
import { ago, andMore, badge, card, proxyLink, refText, resourceHref } from "./parts.js";

/** @import { Document, Lack, Problem, Proxy, Ref, Refusal, RefusalGroup, Withheld } from "../api.js" */
/** @import { Content } from "./dom.js" */
/** @import { Fleet } from "./fleet.js" */

const mostIssues = 25;
const mostProblemsOfAFile = 5;
const mostProxiesNamed = 3;

/**
 * The refusal that halted a rollout, if one did. It stays in view after its proxy has gone back.
 * @param {Fleet} fleet
 */
export const haltingRefusal = ({ rollout: { refusal } }) => (refusal ? [refusal] : []);

/**
 * @param {{refusals?: (Refusal | RefusalGroup)[], held?: Document[], problems?: Problem[], withheld?: Withheld[], lacks?: Lack[]}} source
 * @param {Fleet} fleet
 * @param {Proxy} [proxy] the one that the issues are of
 */
export function issuesCard({ refusals = [], held = [], problems = [], withheld = [], lacks = [] }, fleet, proxy) {
  return listCard("issues", "Needs attention", [
    ...refusals.map((refusal) => refusalIssue(refusal, fleet, proxy)),
    ...lacks.filter(({ kind }) => kind !== "withheld" || withheld.length === 0)
      .map((lack) => issue(lack.kind, refText(lack), undefined, h("p.muted", {}, lack.reason))),
    ...problems.filter((problem) => problem.severity === "error").map(problemIssue),
    ...held.map((document) => heldIssue(document, fleet)),
    ...withheld.map((item) => issue("withheld", refText(item), undefined, h("p.muted", {}, item.reason))),
  ]);
}

/** @param {{problems?: Problem[]}} source */
export function warningsCard({ problems = [] }) {
  return listCard("warnings", "Warnings", problems.filter((problem) => problem.severity !== "error").map(problemIssue));
}

/**
 * @param {string} id
 * @param {string} title
 * @param {Element[]} issues
 */
function listCard(id, title, issues) {
  return issues.length > 0 && card(id, title, plural(issues.length, "item"),
    h("ul.list", {}, issues.slice(0, mostIssues), andMore("li", issues.length - mostIssues, "pilot status")));
}

/**
 * @param {string} kind
 * @param {Content} title
 * @param {string | undefined} time
 * @param {...Content} details
 */
function issue(kind, title, time, ...details) {
  return h("li.issue", {}, badge(kind), h("div", {}, h("h3", {}, title), ...details), ago(time));
}

/**
 * @param {Refusal | RefusalGroup} refusal
 * @param {Fleet} fleet
 * @param {Proxy} [proxy]
 */
function refusalIssue(refusal, { rollout }, proxy) {
  const halted = rollout.refusal && refusalKey(rollout.refusal) === refusalKey(refusal);
  /** @param {Ref} ref what a halted revision had is no longer served, and is found in its diff */
  const link = (ref) => h("a", {
    href: halted
      ? href("revisions", { to: rollout.latest, from: rollout.serving, resource: ref.name })
      : resourceHref(ref, proxy ?? { id: "count" in refusal ? refusal.proxies[0] ?? "" : "" }),
  }, refText(ref));
  const [suspect, ...others] = refusal.resources ?? [];
  return issue("refused", suspect ? link(suspect) : `An update of type ${refusal.type}`, refusal.at,
    others.map((ref) => h("p", {}, "or ", link(ref))),
    h("pre.message", {}, refusal.message),
    "count" in refusal && refusers(refusal),
    halted && h("p.muted", {}, "This halted the rollout."));
}

/** @param {RefusalGroup} group */
function refusers(group) {
  const named = group.proxies.slice(0, mostProxiesNamed);
  const others = group.count - named.length;
  return h("p.muted", {}, `By ${proxies(group.count)}: `,
    named.map((id, i) => [i > 0 && ", ", proxyLink({ id })]),
    others > 0 && [" and ", h("a", { href: href("proxies", { state: "refusing" }) }, `${count(others)} more`)]);
}

/**
 * @param {Document} document
 * @param {Fleet} fleet
 */
function heldIssue({ name, heldSince, needsApproval, resources, problems = [] }, fleet) {
  const approve = needsApproval && actionButtons(fleet, ["approve"]);
  return issue("held", h("code", {}, name), heldSince,
    problems.slice(0, mostProblemsOfAFile).map((problem) => h("pre.message", {},
      problem.file && [h("span.place", {}, place(problem)), "  "], explain(problem))),
    andMore("p", problems.length - mostProblemsOfAFile, "pilot status"),
    h("p.muted", {},
      resources > 0 && "Its last good content stays in service. ",
      needsApproval && !approve && ["If the removals are meant, run ", h("code", {}, "pilot approve"), "."]),
    approve);
}

/** @param {Problem} problem */
function problemIssue(problem) {
  return issue(problem.severity, problem.file ? h("code", {}, place(problem)) : "Server", undefined,
    h("pre.message", {}, explain(problem)));
}

/** @param {Problem} problem */
const place = ({ file, line, column }) => [file, line, column].filter(Boolean).join(":");

/** @param {Problem} problem */
function explain({ path, message, suggestion }) {
  return [message, suggestion && h("b", {}, `\n${suggestion}`), path && h("span.muted", {}, `\nin ${path}`)];
}
