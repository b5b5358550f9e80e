// The part of the address after "#", which names a page and all of its state.

/** @typedef {Partial<Record<string, string>>} Params */

/** @returns {{path: string, params: Params}} */
export function address() {
  const [, path = "", search = ""] = /^#?\/*([^?]*?)\/*(?:\?(.*))?$/s.exec(location.hash) ?? [];
  return { path, params: Object.fromEntries(new URLSearchParams(search)) };
}

/**
 * A query string without the empty parameters.
 * @param {Partial<Record<string, string | string[]>>} params
 */
export function query(params) {
  const pairs = Object.entries(params).flatMap(([name, values = []]) => [values].flat().filter(Boolean).map((value) => [name, value]));
  return pairs.length ? `?${new URLSearchParams(pairs)}` : "";
}

/**
 * @param {string} path
 * @param {Params} [params]
 */
export const href = (path, params = {}) => `#/${path}${query(params)}`;

/**
 * Changes parameters of the address without adding a step to the browser's history.
 * @param {Params} changes
 */
export function amend(changes) {
  const { path, params } = address();
  history.replaceState(history.state, "", href(path, { ...params, ...changes }));
}
