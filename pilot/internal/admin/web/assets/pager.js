// Turning the pages of a long list.

import { href } from "./address.js";
import { h } from "./dom.js";
import { count } from "./format.js";

/** @import { Params } from "./address.js" */

export const pageSize = 50;

/**
 * Loads the page that the address names, or the last one if the list has become shorter.
 * @template {{matched: number}} List
 * @param {string} path
 * @param {Params} params
 * @param {string} order how the list is sorted
 * @param {(offset: number) => Promise<List>} load
 */
export async function paged(path, params, order, load) {
  let page = Math.min(Math.max(1, Math.floor(Number(params.page)) || 1), 1e6);
  let list = await load((page - 1) * pageSize);
  const last = Math.max(1, Math.ceil(list.matched / pageSize));
  if (page > last) list = await load(((page = last) - 1) * pageSize);
  /**
   * @param {string} text
   * @param {number} to
   */
  const turn = (text, to) => (to >= 1 && to <= last
    ? h("a.button", { href: href(path, { ...params, page: String(to) }) }, text)
    : h("span.button", {}, text));
  const range = `${count((page - 1) * pageSize + 1)}–${count(Math.min(page * pageSize, list.matched))} of ${count(list.matched)}, ${order}`;
  const pager = list.matched > 0 &&
    h("div.pager", { id: "pager" }, h("span.muted", { role: "status" }, range), last > 1 && [turn("Previous", page - 1), turn("Next", page + 1)]);
  return { list, pager };
}
