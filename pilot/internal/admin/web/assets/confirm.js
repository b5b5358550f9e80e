// The dialog that shows what an action would change, and carries it out once that is confirmed.

import { actions } from "./actions.js";
import { changeList } from "./changes.js";
import { asError, StatusError } from "./client.js";
import { byID, h } from "./dom.js";
import { loadFleet } from "./fleet.js";
import { capitalize, count, proxies } from "./format.js";
import { short } from "./parts.js";
import { forgetAnswers } from "./peers.js";
import { setting } from "./settings.js";

/** @import { Diff } from "../api.js" */
/** @import { Action, Plan } from "./actions.js" */
/** @import { Content } from "./dom.js" */
/** @import { Fleet } from "./fleet.js" */

const dialog = /** @type {HTMLDialogElement} */ (byID("confirm"));
const user = setting("localStorage", "user");
let latestOpening = 0;

/** @param {() => Promise<void>} refresh draws the page again */
export function setUpConfirmation(refresh) {
  byID("main").addEventListener("click", ({ target }) => {
    const { action: name = "", revision = "" } = target instanceof HTMLElement ? target.dataset : {};
    const action = actions[name];
    if (action) open(action, revision, refresh);
  });
  addEventListener("hashchange", () => dialog.close());
}

/**
 * @param {Action} action
 * @param {string} revision
 * @param {() => Promise<void>} refresh
 */
async function open(action, revision, refresh) {
  const id = ++latestOpening;
  fill(action, h("p.empty", {}, "Working out what would change…"));
  dialog.showModal();
  try {
    const fleet = await loadFleet();
    if (!action.offered(fleet)) throw new Error("the fleet has moved on, and this is no longer possible");
    const plan = await action.plan(fleet, revision);
    if (id !== latestOpening) return;
    const form = fill(action, [preview(plan, fleet), fields(action, fleet)], h(`button.primary${action.grave ? ".grave" : ""}`, {}, action.label));
    form.addEventListener("submit", async (event) => {
      event.preventDefault();
      if (!await submit(form, plan, fleet)) return;
      if (id === latestOpening) dialog.close();
      forgetAnswers();
      await refresh();
      if (document.activeElement === document.body) byID("main").focus(); // its button has gone
    });
  } catch (error) {
    if (id === latestOpening) fill(action, failure(asError(error).message));
  }
}

/**
 * @param {Action} action
 * @param {Content} content
 * @param {Content} [confirm]
 */
function fill(action, content, confirm) {
  const title = /** @type {HTMLElement} */ (h("h2", { id: "confirm-title", tabindex: -1, autofocus: true }, `${action.label}?`));
  const cancel = h("button", { type: "button" }, "Cancel");
  const form = /** @type {HTMLFormElement} */ (h("form", {}, title, h("p.muted", {}, action.effect), content, h("div.actions", {}, cancel, confirm)));
  cancel.addEventListener("click", () => dialog.close());
  dialog.replaceChildren(form);
  title.focus(); // not the button, or a key that is held down would confirm
  return form;
}

/**
 * @param {Plan} plan
 * @param {Fleet} fleet
 */
function preview({ diffs, caption, reach: given }, fleet) {
  const [diff] = diffs;
  if (!diff) return undefined;
  /** @param {(reach: NonNullable<Diff["reach"]>) => number} part */
  const sum = (part) => diffs.reduce((total, { reach }) => total + (reach ? part(reach) : 0), 0);
  const partial = diffs.length < fleet.replicas.length ? `, on ${diffs.length} of ${fleet.replicas.length} replicas` : "";
  return h("section.card", { "aria-label": caption },
    h("header", {}, h("h3", {}, caption), h("div.aside", {}, h("span", {}, short(diff.from), " → ", short(diff.to)),
      `concerns ${given ?? `${count(sum((reach) => reach.proxies))} of ${proxies(sum((reach) => reach.connected))}${partial}`}`)),
    h("div.preview", { tabindex: 0 }, changeList(diff)));
}

/**
 * @param {Action} action
 * @param {Fleet} fleet
 */
function fields(action, { caller, rollout }) {
  const hold = rollout.hold
    ? h("p.muted", {}, "The present rollback is held through later edits, and this one will be too.")
    : h("label.check", {}, h("input", { name: "hold", type: "checkbox" }), "Hold it through later edits");
  return h("div.fields", {},
    h("label.wide", {}, "Reason, for the log", h("input", { name: "reason", maxlength: 200, autocomplete: "off" })),
    !caller.identity && h("label", {}, "Your name", h("input", { name: "user", maxlength: 60, value: user.get() })),
    action.holds && hold);
}

/**
 * Reports whether the action was carried out. The server refuses it if the revisions are no longer those shown.
 * @param {HTMLFormElement} form
 * @param {Plan} plan
 * @param {Fleet} fleet
 */
async function submit(form, plan, { rollout: { latest, serving } }) {
  if (form.ariaBusy) return false;
  form.ariaBusy = "true";
  const data = new FormData(form);
  const [reason = "", name = ""] = ["reason", "user"].map((field) => String(data.get(field) ?? "").trim());
  user.set(name);
  form.querySelector("[role=alert]")?.remove();
  try {
    await plan.carryOut({ latest, serving, reason, user: name }, data.has("hold"));
    return true;
  } catch (error) {
    const { message } = asError(error);
    form.lastElementChild?.before(failure(error instanceof StatusError ? message : `No answer came (${message}), so it may have been done. Check the log.`));
    return false;
  } finally {
    form.ariaBusy = null;
  }
}

/** @param {string} message */
const failure = (message) => h("p.note.bad", { role: "alert" }, capitalize(message));
