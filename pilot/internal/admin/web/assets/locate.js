// Finding a proxy in the fleet. A node id may be shared, and a stream lasts only until the proxy
// reconnects, so a link has both.

import { orRefusal, StatusError } from "./client.js";
import { ask, askAll } from "./peers.js";

/** @import { ProxyDetail } from "../api.js" */

/**
 * Returns the stream that a link names, or else the newest with its node id, and all that have that id.
 * @param {import("./fleet.js").Fleet} fleet
 * @param {import("./address.js").Params} link
 */
export async function locate(fleet, { id = "", stream = "", replica = "" }) {
  const answers = id ? await orRefusal(askAll(fleet, "proxy", { id })) : [];
  /** @type {ProxyDetail[]} */
  const streams = (answers instanceof StatusError ? [] : answers)
    .flatMap(({ replica: name, answer }) => answer.streams.map((found) => ({ ...found, replica: name })))
    .filter((found) => found.id === id)
    .sort((a, b) => Date.parse(b.connected) - Date.parse(a.connected));
  let proxy = streams.find((found) => String(found.stream) === stream && found.replica === replica);
  if (!proxy && stream) { // a replica lists only so many
    const answer = await orRefusal(ask(fleet, replica, "proxy", { id: `#${stream}` }));
    const [found] = answer instanceof StatusError ? [] : answer.streams;
    if (found?.id === id) proxy = { ...found, replica };
  }
  const replaced = !proxy && Boolean(stream);
  proxy ??= streams[0];
  if (!proxy) throw new StatusError(404, `no proxy “${id || `#${stream}`}” is connected to a replica that answers`);
  return { proxy, streams, replaced };
}
