// What someone with the right to change can do, and the buttons for it.

import { get, send } from "./client.js";
import { h } from "./dom.js";
import { plural } from "./format.js";

/** @import { Diff, Rollout } from "../api.js" */
/** @import { Query } from "./client.js" */
/** @import { Fleet } from "./fleet.js" */

/**
 * @typedef {object} Plan what an action would do, worked out before it is confirmed
 * @property {Diff[]} diffs as each replica that answered sees it
 * @property {string} caption says what the diff is of
 * @property {string} [reach] whom it changes, unless that is every proxy that the diff concerns
 * @property {(params: Query, hold: boolean) => Promise<unknown>} carryOut
 *
 * @typedef {object} Action
 * @property {string} label
 * @property {string} effect
 * @property {boolean} [grave]
 * @property {boolean} [holds] it can be made to outlast edits
 * @property {(fleet: Fleet) => unknown} offered
 * @property {(fleet: Fleet, revision: string) => Promise<Plan>} plan
 */

/** @param {Rollout} rollout */
const running = ({ phase, waves, latest, serving }) => waves && latest !== serving && ["progressing", "paused"].includes(phase);

/**
 * @param {Fleet} fleet
 * @param {"diff" | "rollback"} route
 * @param {Query} params
 */
async function diffsOf({ self, answering }, route, params) {
  const others = answering.filter((replica) => replica !== self).map((replica) => get(route, params, replica).catch(() => []));
  return (await Promise.all([get(route, params), ...others])).flat();
}

/**
 * @param {string} method
 * @param {string} path
 * @param {string} caption
 * @param {boolean} [back] it takes the latest revision away
 * @returns {Action["plan"]}
 */
const steer = (method, path, caption, back) => async (fleet) => {
  const { serving, latest, phase, wave, reached } = fleet.rollout;
  return {
    diffs: await diffsOf(fleet, "diff", back ? { from: latest, to: serving } : { from: serving, to: latest }),
    caption,
    reach: back ? plural(reached, "canary", "canaries") : undefined,
    // Going on must not undo a halt that came meanwhile, nor pass a second wave. Stopping is always safe.
    carryOut: (params) => send(method, path, { ...params, ...(/promote|resume/.test(path) && { phase, wave: String(wave) }) }),
  };
};

/** @type {Partial<Record<string, Action>>} */
export const actions = {
  pause: {
    label: "Pause",
    effect: "No further wave begins until you resume. The canaries keep the new revision, and the gates keep watching them.",
    offered: ({ rollout }) => running(rollout) && rollout.phase === "progressing",
    plan: steer("POST", "rollout/pause", "What the canaries keep"),
  },
  resume: {
    label: "Resume",
    effect: "The rollout goes on from its present wave.",
    offered: ({ rollout }) => rollout.phase === "paused",
    plan: steer("POST", "rollout/resume", "What the next waves get"),
  },
  retry: {
    label: "Try again",
    effect: "The same revision rolls out again from its first wave.",
    offered: ({ rollout }) => rollout.mayResume,
    plan: steer("POST", "rollout/resume", "What the canaries get"),
  },
  promote: {
    label: "Promote",
    effect: "The present wave ends, whatever its gates wait for.",
    offered: ({ rollout }) => running(rollout),
    plan: steer("POST", "rollout/promote", "What the next wave gets"),
  },
  override: {
    label: "Override the gate",
    effect: "The same revision rolls out again from its first wave, and the gate that halted it is no longer asked.",
    grave: true,
    offered: ({ rollout }) => rollout.mayOverride,
    plan: steer("POST", "rollout/promote", "What the waves get"),
  },
  abort: {
    label: "Abort",
    effect: "The canaries go back to the revision in service, until the next edit.",
    grave: true,
    offered: ({ rollout }) => running(rollout),
    plan: steer("POST", "rollout/abort", "What changes for the canaries", true),
  },
  rollback: {
    label: "Roll back",
    effect: "Every proxy gets this earlier revision at once, without waves. Your sources are not changed.",
    grave: true,
    holds: true,
    offered: ({ rollout }) => rollout.serving,
    async plan(fleet, revision) {
      const diffs = await diffsOf(fleet, "rollback", { revision });
      return { diffs, caption: "What changes", carryOut: (params, hold) => send("POST", "rollback", params, { revision: diffs[0]?.to, hold }) };
    },
  },
  clear: {
    label: "End the rollback",
    effect: "The fleet returns to what the sources hold, in waves if there are any.",
    offered: ({ rollout }) => rollout.rollback,
    plan: steer("DELETE", "rollback", "What changes"),
  },
  approve: {
    label: "Approve",
    effect: "Every edit that waits for approval goes through, on all replicas.",
    grave: true,
    offered: ({ own }) => own.held?.some(({ needsApproval }) => needsApproval),
    async plan() {
      const { documents, edits, ...diff } = await get("approve");
      return { diffs: [diff], caption: `What changes in ${documents.slice(0, 3).join(", ")}${documents.length > 3 ? " and others" : ""}`,
        carryOut: (params) => send("POST", "approve", params, { documents, edits }) };
    },
  },
};

/**
 * The buttons for those of the actions that make sense now, if the viewer may use them.
 * @param {Fleet} fleet
 * @param {string[]} names
 * @param {string} [revision] where a rollback goes
 */
export function actionButtons(fleet, names, revision) {
  const buttons = names.flatMap((name) => {
    const action = actions[name];
    return action?.offered(fleet)
      ? [h(`button${action.grave ? ".grave" : ""}`, { type: "button", "data-action": name, "data-revision": revision, "aria-haspopup": "dialog" }, `${action.label}…`)]
      : [];
  });
  return fleet.caller.mayChange && buttons.length > 0 && h("div.actions", {}, buttons);
}
