// What changes the meaning of every page, and so is said on each.

import { actionButtons } from "./actions.js";
import { h } from "./dom.js";
import { ago, revisionLink } from "./parts.js";

/** @import { Content } from "./dom.js" */

/** @param {import("./fleet.js").Fleet} fleet */
export function banners(fleet) {
  const { rollback, freeze, serving, hold } = fleet.rollout;
  const store = fleet.fleet?.store;
  const silent = fleet.replicas.filter(({ error }) => error).map(({ member }) => member.name);
  return [
    store?.error && banner("store", "bad", [h("b", {}, "The store is out of reach. "),
      "Proxies keep their config, but no new revision is served, and only this replica's proxies are counted."]),
    !store?.error && silent.length > 0 && banner("silent", "warn", [h("b", {}, `No answer from ${silent.join(", ")}. `),
      "The proxies there are not counted. ", h("a", { href: "#/replicas" }, "See the replicas")]),
    rollback && banner("rollback", "warn", [h("b", {}, "Rolled back"), " to ", revisionLink(serving), ...byWhom(rollback),
      hold ? " It holds through later edits." : " The next edit ends it."], actionButtons(fleet, ["clear"])),
    freeze && banner("freeze", "warn", [h("b", {}, "Frozen"), ...byWhom(freeze), " No new revision is served until ", h("code", {}, "pilot unfreeze"), "."]),
  ];
}

/**
 * @param {string} name
 * @param {string} tone
 * @param {Content} text
 * @param {Content} [buttons]
 */
const banner = (name, tone, text, buttons) => h(`div.banner.${tone}`, { id: `banner-${name}` }, h("p", {}, text), buttons);

/** @param {import("../api.js").Act} act */
const byWhom = ({ at, by, reason }) => [" ", ago(at), by && ` by ${by}`, reason && `: “${reason}”`, "."];
