// The plot of convergence time: one bar for each second in which proxies
// finished taking a change.

import { h } from "./dom.js";
import { merge } from "./fleet.js";
import { clock, duration, proxies, roundUp } from "./format.js";

/** @import { ConvergenceSample as Sample } from "../api.js" */

const fewestSlots = 30;
const gridLines = 4;

/** @param {Sample[][]} byReplica */
export function convergenceChart(byReplica) {
  // Percentiles cannot be added up, so each second has those of its slowest replica.
  const samples = merge(byReplica, ({ at }) => Math.floor(Date.parse(at) / 1000), (a, b) => (b.maxMs > a.maxMs ? b : a))
    .sort((a, b) => Date.parse(a.at) - Date.parse(b.at));
  const first = samples[0];
  const last = samples.at(-1);
  if (!first || !last) return h("p.empty", {}, "No change has reached a proxy since the server started.");

  const slowest = Math.max(...samples.map((sample) => sample.maxMs));
  const step = roundUp(Math.max(slowest, 1) / gridLines);
  /** @param {number} ms */
  const height = (ms) => `height: ${((100 * ms) / (step * gridLines)).toFixed(2)}%`;
  /** @param {Sample} sample */
  const bar = (sample) => h("div.slot", { title: describe(sample) },
    h("i.max", { style: height(sample.maxMs) }),
    h("i.p99", { style: height(sample.p99Ms) }),
    h("i.p50", { style: height(sample.p50Ms) }));

  const slots = Math.max(samples.length, fewestSlots);
  const ticks = Array.from({ length: gridLines + 1 }, (_, i) => step * (gridLines - i));
  return h("figure.chart", {},
    h("div.plot", { role: "img", "aria-label": `Convergence time. Latest: ${describe(last)}` },
      h("div.grid", {}, ticks.map((tick) => h("span", { "data-label": tick ? duration(tick) : "0" }))),
      h("div.bars", { style: `grid-template-columns: repeat(${slots}, 1fr)` }, samples.map(bar))),
    h("figcaption", {},
      h("span", {}, `Since ${clock(first.at)}. Latest:`),
      h("span.key.p50", {}, "median ", h("b", {}, duration(last.p50Ms))),
      h("span.key.p99", {}, "p99 ", h("b", {}, duration(last.p99Ms))),
      h("span.key.max", {}, "slowest ", h("b", {}, duration(last.maxMs)))));
}

/** @param {Sample} sample */
function describe(sample) {
  return `${clock(sample.at)}, ${proxies(sample.proxies)}: median ${duration(sample.p50Ms)}, ` +
    `p99 ${duration(sample.p99Ms)}, slowest ${duration(sample.maxMs)}`;
}
