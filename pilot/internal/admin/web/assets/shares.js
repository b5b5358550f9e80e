// How many proxies are on each revision, view by view.

import { h } from "./dom.js";
import { count, proxies } from "./format.js";
import { card, meter, revisionLink, table } from "./parts.js";

/** @import { Share } from "../api.js" */
/** @import { Fleet } from "./fleet.js" */

/** @param {Share[]} shares */
const total = (shares) => shares.reduce((sum, share) => sum + share.proxies, 0);

/**
 * Has the revision in service first.
 * @param {Fleet} fleet
 */
export function countByRevision({ shares = [], rollout: { serving = "" } }) {
  const counts = new Map([[serving, 0]]);
  for (const { revision, proxies: n } of shares) counts.set(revision, (counts.get(revision) ?? 0) + n);
  return counts;
}

/**
 * @param {string} revision
 * @param {Fleet} fleet
 */
function roleOf(revision, { rollout: { serving, latest } }) {
  if (revision === serving) return { name: "Stable", tone: "rest" };
  return revision === latest ? { name: "Candidate", tone: "busy" } : { name: "Fallback", tone: "warn" };
}

/** @param {Fleet} fleet */
export function sharesCard(fleet) {
  const { shares = [] } = fleet;
  const revisions = [...countByRevision(fleet).keys()];
  const views = [...new Set(shares.map(({ view }) => view))].sort((a, b) => Number(!a) - Number(!b) || a.localeCompare(b));
  /** @param {string} view */
  const row = (view) => {
    const parts = revisions.map((revision) => shares.find((share) => share.view === view && share.revision === revision));
    return {
      cells: [
        view ? h("code", {}, view) : "Other views",
        ...parts.map((share) => [count(share?.proxies ?? 0),
          share && share.synced < share.proxies && h("small", {}, `${count(share.proxies - share.synced)} not in sync`)]),
        meter(parts.flatMap((share) => (share ? [/** @type {[string, number]} */ ([roleOf(share.revision, fleet).tone, share.proxies])] : [])).reverse()),
      ],
    };
  };
  return sharesText(fleet) && card("shares", "Proxies on each revision", proxies(total(shares)),
    table(["View", ...revisions.map((revision) => `${roleOf(revision, fleet).name} ${revision.slice(0, 12)}`), "Share"], views.map(row)));
}

/**
 * A sentence for a fleet that is not all on one revision.
 * @param {Fleet} fleet
 */
export function sharesText(fleet) {
  const counts = [...countByRevision(fleet)].filter(([, n]) => n > 0);
  return counts.some(([revision]) => revision !== fleet.rollout.serving) && counts.reverse().map(([revision, n], i) =>
    [i > 0 && ", ", `${proxies(n)} on the ${roleOf(revision, fleet).name.toLowerCase()} `, revision === fleet.rollout.serving && "revision ", revisionLink(revision)]);
}
