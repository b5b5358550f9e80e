// The fleet's log: what happened to revisions, and who did what.

import { get } from "./client.js";
import { h } from "./dom.js";
import { clock } from "./format.js";
import { paged, pageSize } from "./pager.js";
import { ago, badge, revisionLink, searchBox, second, table } from "./parts.js";

/** @type {import("./app.js").Page} */
export async function logPage(params) {
  const { q = "" } = params;
  const { entries } = await get("log");
  const found = entries.toReversed().sort((a, b) => Date.parse(b.at) - Date.parse(a.at)).filter(({ kind, revision, who, reason, message }) =>
    [kind, revision, who, reason, message].some((field) => field?.toLowerCase().includes(q.trim().toLowerCase())));
  const { list: { shown }, pager } =
    await paged("log", params, "newest first", async (offset) => ({ matched: found.length, shown: found.slice(offset, offset + pageSize) }));
  return [
    h("h1", {}, "Log"),
    h("div.toolbar", { id: "filters" }, searchBox("Search by event, revision, person or text", q)),
    h("section.card", { id: "list", "aria-label": "Log" }, pager, shown.length > 0
      ? table(["When", "Event", "What", "Who", "Revision"], shown.map(row))
      : h("p.empty", {}, q ? "No entry matches." : "Nothing has happened yet.")),
  ];
}

/** @param {import("../api.js").LogEntry} entry */
function row({ at, kind, revision, who, reason, message }) {
  return { cells: [[clock(at), h("small", {}, ago(at))], badge(kind), [message, second(reason && `“${reason}”`)], who, revisionLink(revision)] };
}
