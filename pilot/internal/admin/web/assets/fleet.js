// The status of the whole fleet, summed up from that of each replica.

import { asError, get, token } from "./client.js";
import { askPeer } from "./peers.js";

/** @import { Caller, Counts, Member, Refusal, Status } from "../api.js" */
/** @typedef {{member: Member, status?: Status, error?: string}} Replica */

/**
 * @typedef {object} Whole
 * @property {string} self the replica that serves the page; empty if it shares no store
 * @property {string[]} answering the replicas that are counted
 * @property {Replica[]} replicas
 * @property {Status} own
 * @property {Caller} caller
 * @typedef {Status & Whole} Fleet
 */

/** @type {{token: string, caller: Caller} | undefined} */
let known;

/** @returns {Promise<Fleet>} */
export async function loadFleet() {
  const [used, own] = [token.get(), await get("status")];
  if (known?.token !== used) known = { token: used, caller: await get("caller") };
  const { caller } = known;
  const members = own.fleet?.replicas ?? [];
  const self = members.length ? own.fleet?.self ?? "" : "";
  /** @type {Replica[]} */
  const replicas = await Promise.all(members.map(async (member) => {
    if (member.name === self) return { member, status: own };
    if (member.gone) return { member, error: "it has stopped reporting" };
    return askPeer(member.name, "status").then((status) => ({ member, status }), (error) => ({ member, error: asError(error).message }));
  }));
  const others = replicas.flatMap(({ member: { name }, status }) => (status && name !== self ? [{ name, status }] : []));
  const all = [own, ...others.map(({ status }) => status)];
  return {
    ...own,
    self,
    answering: [self, ...others.map(({ name }) => name)].sort(),
    replicas,
    own,
    caller,
    proxies: sumCounts(all.map(({ proxies }) => proxies)),
    refusals: merge(all.map(({ refusals }) => refusals), refusalKey, addGroups),
    lacks: merge(all.map(({ lacks }) => lacks), ({ type, name, kind }) => [type, name, kind], addGroups),
    held: merge(all.map(({ held }) => held), ({ name }) => name),
    problems: merge(all.map(({ problems }) => problems), (problem) => problem),
    shares: merge(all.map(({ shares }) => shares), ({ view, revision }) => [view, revision],
      (a, b) => ({ ...a, proxies: a.proxies + b.proxies, synced: a.synced + b.synced })),
    sources: [...own.sources ?? [], ...others.flatMap(({ name, status: { sources = [] } }) =>
      sources.filter(({ stale, synced }) => stale || !synced).map((source) => ({ ...source, name: `${source.name} on ${name}` })))],
  };
}

/** @param {Counts[]} all */
export function sumCounts(all) {
  const sum = { total: 0, synced: 0, pending: 0, stuck: 0, lacking: 0, refusing: 0 };
  for (const key of /** @type {(keyof Counts)[]} */ (Object.keys(sum))) for (const counts of all) sum[key] += counts[key];
  return sum;
}

/**
 * Two refusals with one text are the same only if they are about the same resources.
 * @param {Refusal} refusal
 */
export const refusalKey = ({ type, message, resources = [] }) => JSON.stringify([type, message, resources.map(({ name }) => name)]);

/**
 * @template {{count: number, proxies: string[]}} Group
 * @param {Group} a
 * @param {Group} b
 */
const addGroups = (a, b) => ({ ...a, count: a.count + b.count, proxies: [...new Set([...a.proxies, ...b.proxies])].sort() });

/**
 * Joins lists, and the items in them that have the same key.
 * @template T
 * @param {(T[] | undefined)[]} lists
 * @param {(item: T) => unknown} keyOf
 * @param {(a: T, b: T) => T} [join]
 */
export function merge(lists, keyOf, join = (first) => first) {
  /** @type {Map<string, T>} */
  const merged = new Map();
  for (const item of lists.flatMap((list) => list ?? [])) {
    const key = JSON.stringify(keyOf(item));
    const earlier = merged.get(key);
    merged.set(key, earlier ? join(earlier, item) : item);
  }
  return [...merged.values()];
}
