// A diff, resource by resource and field by field.

import { get } from "./client.js";
import { h } from "./dom.js";
import { andMore, badge, refText } from "./parts.js";
import { yamlBlock } from "./yaml.js";

/** @import { Change, Diff } from "../api.js" */

const mostChanges = 100;
const mostFields = 50;

/** The last comparison. A revision never changes, so it is not asked for again. @type {Diff | undefined} */
let compared;

/**
 * @param {string} from
 * @param {string} to
 */
export async function compare(from, to) {
  if (compared?.from === from && compared.to === to) return compared;
  return (compared = await get("diff", { from, to }));
}

/** @param {Diff} diff */
export function changeList({ changes, closedPorts = [], problems = [] }) {
  const warnings = [
    ...closedPorts.map(({ listener, address }) => `${address} closes for a moment on its way to listener ${listener}.`),
    ...problems.map(({ message }) => message),
  ];
  return changes.length === 0
    ? h("p.empty", {}, "These revisions serve the same resources.")
    : h("ul.list", {},
      warnings.map((warning) => h("li", {}, h("p.note.warn", {}, warning))),
      changes.slice(0, mostChanges).map(change),
      andMore("li", changes.length - mostChanges, "pilot diff"));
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
