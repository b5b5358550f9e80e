// The one thing that an operator most needs to know.

import { plural, proxies } from "./format.js";

/**
 * @param {import("./fleet.js").Fleet} fleet
 * @returns {{tone: "good" | "busy" | "warn" | "bad" | "idle", title: string}}
 */
export function verdict({ ready, proxies: counts, rollout, replicas, fleet, certificates, held = [], sources = [], problems = [] }) {
  const silent = replicas.filter(({ error }) => error).length;
  if (!ready) return { tone: "warn", title: "Not ready" };
  if (rollout.phase === "halted") return { tone: "bad", title: "Rollout halted" };
  if (counts.refusing) return { tone: "bad", title: `${proxies(counts.refusing)} refusing config` };
  if (counts.lacking) return { tone: "bad", title: `${proxies(counts.lacking)} lacking config` };
  if (problems.some(({ severity }) => severity === "error")) return { tone: "bad", title: "Some config cannot be served" };
  if (fleet?.store?.error) return { tone: "bad", title: "The store is out of reach" };
  if (silent) return { tone: "warn", title: `${plural(silent, "replica")} not answering` };
  if (counts.stuck) return { tone: "warn", title: `${proxies(counts.stuck)} stuck` };
  if (held.length) return { tone: "warn", title: `${plural(held.length, "edit")} held` };
  if (rollout.phase === "rolled-back") return { tone: "warn", title: "Rolled back" };
  if (rollout.phase === "progressing") return { tone: "busy", title: "Rolling out" };
  if (rollout.phase !== "complete") return { tone: "warn", title: `Rollout ${rollout.phase}` };
  if (sources.some(({ stale }) => stale)) return { tone: "warn", title: "A source is out of reach" };
  if (certificates?.expired) return { tone: "warn", title: `${plural(certificates.expired, "certificate")} expired` };
  if (counts.pending) return { tone: "busy", title: `${proxies(counts.pending)} updating` };
  if (!counts.total) return { tone: "idle", title: "No proxies connected" };
  return { tone: "good", title: "Fleet in sync" };
}
