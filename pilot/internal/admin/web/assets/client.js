// Calling the admin API. Paths are relative, so the page also works behind a
// proxy that serves it under a prefix.

import { query } from "./address.js";
import { setting } from "./settings.js";

/** @import * as api from "../api.js" */

/**
 * @typedef {{
 *   status: api.Status, convergence: api.Convergence, proxies: api.ProxyList, proxy: api.ProxyStreams,
 *   graph: api.Graph, resources: api.ResourceList, history: api.History, diff: api.Diff, rollout: api.Rollout,
 *   rollback: api.Diff, approve: api.Approval, caller: api.Caller, log: api.Log, route: api.Trace,
 *   certificates: api.CertificateList, gateways: api.GatewayList,
 * }} Routes
 * @typedef {Parameters<typeof query>[0]} Query
 */

const timeoutMs = 15_000;

/** The token lasts as long as the tab, and is never put in an address. */
export const token = setting("sessionStorage", "token");

/** How far the server's clock is ahead of the browser's. */
let skewMs = 0;

/** The time on the server, by which the times that it reports are to be read. */
export const serverNow = () => Date.now() + skewMs;

/** An answer other than 200. */
export class StatusError extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * @template {keyof Routes} Route
 * @param {Route} route
 * @param {Query} [params]
 * @param {string} [replica] another one, to which the server passes the request on
 * @returns {Promise<Routes[Route]>}
 */
export function get(route, params = {}, replica = "") {
  return send("GET", replica ? `replicas/${encodeURIComponent(replica)}/${route}` : route, params);
}

/**
 * No cookie is involved, and the server refuses what another site's page sends.
 * @param {string} method
 * @param {string} path
 * @param {Query} params
 * @param {object} [body]
 */
export async function send(method, path, params, body) {
  const response = await fetch(`api/v1/${path}${query(params)}`, {
    method,
    headers: token.get() ? { Authorization: `Bearer ${token.get()}` } : {},
    body: body && JSON.stringify(body),
    cache: "no-store",
    signal: AbortSignal.timeout(timeoutMs),
  });
  // The header counts whole seconds, so a small difference says nothing.
  const skew = Date.parse(response.headers.get("Date") ?? "") - Date.now();
  skewMs = Math.abs(skew) > 3000 ? skew : 0;
  if (response.ok) return response.json();
  throw new StatusError(response.status, reason(await response.text()) || `HTTP ${response.status}`);
}

/** @param {string} body */
function reason(body) {
  try {
    return String(JSON.parse(body).error ?? "");
  } catch {
    return body.trim().slice(0, 300); // not from the API, but from something in front of it
  }
}

/** @param {unknown} thrown */
export const asError = (thrown) => (thrown instanceof Error ? thrown : new Error(String(thrown)));

/**
 * Gives a refusal by the server as a value. A lost connection is still thrown.
 * @template T
 * @param {Promise<T>} answer
 */
export const orRefusal = (answer) => answer.catch((error) => {
  if (error instanceof StatusError) return error;
  throw error;
});
