// The replicas of the fleet, and the store that they share.

import { h } from "./dom.js";
import { capitalize, count, plural } from "./format.js";
import { ago, badge, card, facts, revisionLink, second, states, table } from "./parts.js";

/** @import { Replica } from "./fleet.js" */

/** @type {import("./app.js").Page} */
export async function replicasPage(_, { fleet, replicas, self, rollout: { unshared } }) {
  const store = fleet?.store;
  return [
    h("h1", {}, "Replicas"),
    store
      ? card("store", "Store", badge(store.error ? "unreachable" : "reachable"), h("div.body", {},
        facts({ Name: h("code", {}, store.name), Fleet: fleet.id && h("code", {}, fleet.id), "Out of reach since": ago(store.since) }),
        store.error && h("pre.message", {}, store.error),
        unshared ? h("p.note.warn", {}, `${plural(unshared, "command")} hold only on this replica until the store is back.`) : ""))
      : card("store", "Store", "", h("p.empty", {}, "This server shares no store, so it decides alone. With ", h("code", {}, "--store"),
        ", replicas run one rollout and keep one history.")),
    replicas.length > 0 && card("members", "Members", plural(replicas.length, "replica"),
      table(["Replica", "State", "Proxies", "Serving", "Sources hold", "Version", "Last report"], replicas.map((replica) => row(replica, self)))),
  ];
}

/**
 * @param {Replica} replica
 * @param {string} self
 */
function row({ member, status, error }, self) {
  const state = member.gone ? "gone" : error ? "silent" : member.draining ? "draining" : member.ready ? "ready" : "not-ready";
  const troubles = states.filter((name) => name !== "synced" && status?.proxies[name]).map((name) => `${count(status?.proxies[name] ?? 0)} ${name}`);
  return {
    id: `replica-${member.name}`,
    cells: [
      [h("span.name", {}, member.name), second(member.name === self ? "serves this page" : "")],
      [badge(state), member.leader && badge("leader"), member.differs && badge("differs"), second(capitalize(error ?? status?.notReady ?? "")),
        second(member.differs && `Its ${member.differs.join(" and ")} differ from the others'`)],
      [count(status?.proxies.total ?? member.proxies), second(troubles.join(", "))],
      revisionLink(member.serving),
      revisionLink(member.read),
      status && [status.version, h("small", {}, "started ", ago(status.started))],
      ago(member.seen),
    ],
  };
}
