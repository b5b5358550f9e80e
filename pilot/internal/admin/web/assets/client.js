// Reading the admin API. Paths are relative, so the page also works behind a
// proxy that serves it under a prefix.

import { setting } from "./settings.js";

/** @import * as api from "../api.js" */

/**
 * @typedef {{
 *   status: api.Status, convergence: api.Convergence, proxies: api.ProxyList, proxy: api.ProxyStreams,
 *   graph: api.Graph, resources: api.ResourceList, history: api.History, diff: api.Diff,
 * }} Routes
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
 * @param {Record<string, string>} [params]
 * @returns {Promise<Routes[Route]>}
 */
export async function get(route, params = {}) {
  const response = await fetch(`api/v1/${route}${query(params)}`, {
    headers: token.get() ? { Authorization: `Bearer ${token.get()}` } : {},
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

/**
 * A query string without the empty parameters.
 * @param {Record<string, string>} params
 */
export function query(params) {
  const text = new URLSearchParams(Object.entries(params).filter(([, value]) => value)).toString();
  return text && `?${text}`;
}
