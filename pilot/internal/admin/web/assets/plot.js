// The traffic of the canaries, plotted beside that of the rest.

import { h, svg } from "./dom.js";
import { capitalize, roundUp } from "./format.js";
import { badge, card } from "./parts.js";

/** @import { Plot, Verdict } from "../api.js" */
/** @typedef {{scope: string, signal: string, canaries: string, others: string, verdict?: string, plot?: Plot}} Comparison */

/** @param {Verdict[]} verdicts */
export function trafficCard(verdicts) {
  const comparisons = verdicts.flatMap(({ details }) => /** @type {{rows?: Comparison[]} | undefined} */ (details)?.rows ?? []);
  return card("traffic", "Canaries beside the rest", "over the present wave", comparisons.length > 0
    ? h("div.plots", {}, comparisons.map(figure))
    : h("p.empty", {}, "No canary has reported traffic in this wave. An Envoy reports if its bootstrap was made with ",
      h("code", {}, "pilot bootstrap --report-traffic"), "."));
}

/** @param {Comparison} comparison */
function figure({ scope, signal, canaries, others, verdict, plot }) {
  const rest = plot?.before ? "Usual" : "The rest";
  return h(`figure.versus.${verdict === "harm" ? "bad" : verdict ? "warn" : "busy"}`, {},
    h("div.line", {}, h("h3", {}, capitalize(signal)), h("span.muted", {}, scope), verdict && badge(verdict)),
    plot && lines(plot, `${signal} on ${scope}. Canaries: ${canaries}. ${rest}: ${others || "nothing"}.`),
    h("figcaption", {},
      h("span.key.canaries", {}, "Canaries ", h("b", {}, canaries)),
      h("span.key.others", {}, `${rest} `, h("b", {}, others || "no traffic"))));
}

/**
 * @param {Plot} plot
 * @param {string} description
 */
function lines({ unit, canaries = [], others = [] }, description) {
  const points = [...canaries, ...others];
  const top = 2 * roundUp(Math.max(1, ...points.map(([, value = 0]) => value)) / 2);
  const seconds = Math.max(10, ...points.map(([at = 0]) => at));
  /**
   * @param {string} name
   * @param {number[][]} line
   */
  const draw = (name, line) => {
    const places = line.map(([at = 0, value = 0]) => `${((100 * at) / seconds).toFixed(1)} ${(100 - (100 * value) / top).toFixed(1)}`);
    return places.length > 0 && [svg(`path.${name}`, { d: `M${places.join("L")}` }), svg(`path.${name}.last`, { d: `M${places.at(-1)}h0` })];
  };
  return h("div.plot", { role: "img", "aria-label": description, "data-from": "0 s", "data-to": `${seconds} s` },
    h("div.grid", {}, [top, top / 2, 0].map((tick) => h("span", { "data-label": `${tick}${unit === "%" ? "" : " "}${unit}` }))),
    svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" }, draw("others", others), draw("canaries", canaries)));
}
