// The history of revisions, and what changed between any two.

import { get } from "./client.js";
import { h } from "./dom.js";
import { clock, plural, proxies } from "./format.js";
import { ago, andMore, badge, card, href, refText, short } from "./parts.js";
import { yamlBlock } from "./yaml.js";

/** @import { Change, Diff, Revision } from "../api.js" */

const mostChanges = 100;
const mostFields = 50;

/** The last comparison. A revision never changes, so it is not asked for again. @type {Diff | undefined} */
let compared;

/** @type {import("./app.js").Page} */
export async function revisionsPage({ to: toName, from: fromName }) {
  const { revisions } = await get("history");
  const to = toName ? revisions.find(({ name }) => name === toName) : revisions[0];
  const from = revisions.find(({ name }) => name === fromName) ?? (to && revisions[revisions.indexOf(to) + 1]);
  return [
    h("h1", {}, "Revisions"),
    h("div.split", {},
      card("history", "History", "newest first", h("ol.list", {}, revisions.map((revision) => entry(revision, revision === to)))),
      from && to
        ? await comparison(from, to, revisions)
        : card("changes", "Changes", "", h("p.empty", {},
          to ? "No earlier revision is kept to compare this one with." : "The history has no such revision."))),
  ];
}

/**
 * @param {Revision} revision
 * @param {boolean} shown
 */
function entry(revision, shown) {
  return h("li", {}, h("a.revision", { href: href("revisions", { to: revision.name }), "aria-current": shown && "true", "data-row": true },
    h("span.line", {},
      short(revision.name), revision.serving && badge("serving"), revision.refused && badge("refused"),
      revision.latest && !revision.serving && badge("latest")),
    h("small.clip", { title: revision.cause }, revision.cause),
    h("small", {}, ago(revision.at), revision.proxies > 0 && ` · ${proxies(revision.proxies)}`)));
}

/**
 * @param {Revision} from
 * @param {Revision} to
 * @param {Revision[]} revisions
 */
async function comparison(from, to, revisions) {
  if (compared?.from !== from.name || compared.to !== to.name) compared = await get("diff", { from: from.name, to: to.name });
  const { changes } = compared;
  const choice = h("form.line", {},
    h("select", { "data-param": "from", "aria-label": "Compare with" }, revisions.map(({ name, at }) =>
      h("option", { value: name, selected: name === from.name }, `${name.slice(0, 12)}, ${clock(at)}`))),
    "→", short(to.name));
  return card("changes", plural(changes.length, "changed resource"), choice,
    changes.length === 0 && h("p.empty", {}, "These revisions serve the same resources."),
    h("ul.list", {}, changes.slice(0, mostChanges).map(change), andMore("li", changes.length - mostChanges, "pilot diff")));
}

/** @param {Change} resource */
function change(resource) {
  const { op, scope, drains, fields = [] } = resource;
  return h("li.change", {},
    h("div.line", {}, badge(op), h("h3", {}, refText(resource)), drains && h("span.badge.warn", {}, `Drains ${drains}`)),
    scope && h("p.muted", {}, `For proxies that match ${scope}`),
    fields.slice(0, mostFields).map((field) => h("div.field", {},
      field.path && h("code", {}, field.movedFrom ? `${field.movedFrom} moves to ${field.path}` : field.path),
      field.item !== undefined && yamlBlock(field.item),
      field.old !== undefined && yamlBlock(field.old, "del"),
      field.new !== undefined && yamlBlock(field.new, "ins"))),
    andMore("p", fields.length - mostFields, "pilot diff"));
}
