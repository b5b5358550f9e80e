// Says whether what is on screen is live.

import { token } from "./client.js";
import { byID, patch } from "./dom.js";
import { clock } from "./format.js";

/** A server that hangs gives no error, so its silence is timed. */
const staleMs = 4000;

let lastAnswer = "";
let watchdog = 0;

export function showLive() {
  lastAnswer = new Date().toISOString();
  show("good", "Live");
  expectAnswer();
}

export function expectAnswer() {
  clearTimeout(watchdog);
  watchdog = window.setTimeout(() => document.hidden || showOutage("warn", "Stale", "The server is slow to answer."), staleMs);
}

/** @param {Error} error */
export const showOffline = (error) => showOutage("bad", "Offline", `The server does not answer (${error.message}).`);

export function showSignedOut() {
  show("idle", "Signed out");
  document.title = "Sign in · xdspilot";
}

/**
 * @param {string} tone
 * @param {string} label
 * @param {string} why
 */
function showOutage(tone, label, why) {
  show(tone, label, `${why}${lastAnswer && ` This is its state at ${clock(lastAnswer)}.`} Trying again.`);
  document.title = `${label} · xdspilot`;
}

/**
 * @param {string} tone
 * @param {string} label
 * @param {string} [outage]
 */
function show(tone, label, outage) {
  clearTimeout(watchdog);
  byID("connection").className = `connection ${tone}`;
  patch(byID("connection"), label);
  byID("outage").hidden = !outage;
  patch(byID("outage"), outage);
  byID("sign-out").hidden = !token.get();
}
