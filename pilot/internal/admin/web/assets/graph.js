// A proxy's listeners, routes, clusters and endpoints, as linked columns.

import { h, svg } from "./dom.js";
import { plural } from "./format.js";
import { label, resourceHref, tone } from "./parts.js";

/** @import { Graph, GraphNode, Proxy } from "../api.js" */
/** @typedef {{node: GraphNode, column: number, row: number}} Place */

const stages = ["listeners", "routes", "clusters", "endpoints"];

// Across, in percent of the figure; down, in pixels.
const nodeWidth = 20.5;
const columnPitch = (100 - nodeWidth) / (stages.length - 1);
const nodeHeight = 52;
const rowPitch = 64;

/**
 * @param {Graph} graph
 * @param {Proxy} proxy
 */
export function graphFigure({ nodes, omitted }, proxy) {
  if (nodes.length === 0) return h("p.empty", {}, "No listener, route or cluster to show.");
  const places = arrange(nodes);
  const height = Math.max(...places.map(({ row }) => row)) * rowPitch + nodeHeight;
  const edges = places.flatMap((from) => targets(from, places).map((to) => edge(from, to)));
  return [
    h("div.scroll", {}, h("div.graph", {},
      h("div.stages", { "aria-hidden": "true" }, stages.map((stage) => h("span", { style: `width: ${nodeWidth}%` }, label(stage)))),
      h("div.canvas", { style: `height: ${height}px` },
        svg("svg", { viewBox: `0 0 100 ${height}`, preserveAspectRatio: "none", "aria-hidden": "true" }, edges),
        places.map((place) => box(place, targets(place, places), proxy))))),
    omitted > 0 && h("p.pager.muted", {}, `${plural(omitted, "more resource")} did not fit. Filter by name to see them.`),
  ];
}

/**
 * Puts each node level with the first one that leads to it, or as little below
 * as there is room. The server lists the nodes depth first, so few edges cross.
 * @param {GraphNode[]} nodes
 * @returns {Place[]}
 */
function arrange(nodes) {
  const nextRow = stages.map(() => 0);
  /** @type {Map<number, number>} */
  const parentRow = new Map();
  return nodes.map((node, index) => {
    const column = stages.indexOf(node.stage);
    const row = Math.max(parentRow.get(index) ?? 0, ...nextRow.slice(column));
    nextRow[column] = row + 1;
    for (const next of node.next ?? []) if (!parentRow.has(next)) parentRow.set(next, row);
    return { node, column, row };
  });
}

/**
 * @param {Place} from
 * @param {Place[]} places
 */
const targets = (from, places) => (from.node.next ?? []).flatMap((index) => places[index] ?? []);

/**
 * @param {Place} from
 * @param {Place} to
 */
function edge(from, to) {
  const [y1, y2] = [from, to].map(({ row }) => row * rowPitch + nodeHeight / 2);
  const x1 = from.column * columnPitch + nodeWidth;
  const bend = (columnPitch - nodeWidth) / 2;
  if (to.column <= from.column) {
    const x2 = to.column * columnPitch + nodeWidth;
    return svg("path", { d: `M${x1} ${y1}C${x1 + bend} ${y1} ${x2 + bend} ${y2} ${x2} ${y2}` });
  }
  const x2 = to.column * columnPitch;
  return svg("path", { d: `M${x1} ${y1}H${x2 - 2 * bend}C${x2 - bend} ${y1} ${x2 - bend} ${y2} ${x2} ${y2}` });
}

/**
 * @param {Place} place
 * @param {Place[]} next
 * @param {Proxy} proxy
 */
function box({ node, column, row }, next, proxy) {
  const state = node.state === "synced" ? "" : `${label(node.state === "refusing" ? "refused" : node.state)} · `;
  const leads = next.length > 0 && `leads to ${next.map((to) => `${to.node.type} ${to.node.name}`).join(", ")}`;
  return h(`a.node.${tone(node.state)}`, {
    href: resourceHref(node, proxy),
    title: [`${node.type} ${node.name}`, node.summary, node.origin, leads].filter(Boolean).join("\n"),
    style: `--stage: ${column}; left: ${column * columnPitch}%; top: ${row * rowPitch}px; width: ${nodeWidth}%; height: ${nodeHeight}px`,
    "data-row": true,
  }, h("b.clip", {}, node.name), h("small.clip", {}, state + (node.summary ?? node.type)));
}
