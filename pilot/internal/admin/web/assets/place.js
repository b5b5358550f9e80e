// Where the viewer was on each page, so that Back and a reload return there.
// The browser cannot do it, since a page is empty until the server has answered.

import { byID } from "./dom.js";
import { setting } from "./settings.js";

/** @typedef {{key: string, top: number, panes: number[], focus: string, nth: number}} Place */

const mostPlaces = 50;
const stored = setting("sessionStorage", "places");
const main = byID("main");

/** Names the step of the browser's history that is on screen, if one is. */
let shown = "";

history.scrollRestoration = "manual";
addEventListener("pagehide", leavePlace);

/** @returns {Place[]} */
const places = () => JSON.parse(stored.get() || "[]");

const panes = () => [...main.querySelectorAll("[data-pane]")];

/** @param {Element} element */
const nameOf = (element) => element.id || element.getAttribute("href") || element.getAttribute("data-action") || "";

/** @param {string} name */
const controlsNamed = (name) => [...main.querySelectorAll("a, button, input, select, textarea")].filter((control) => nameOf(control) === name);

/** Notes the place. The page on screen must still be the one that is being left. */
export function leavePlace() {
  if (!shown) return;
  const active = document.activeElement ?? main;
  const focus = nameOf(active);
  const place = { key: shown, top: scrollY, panes: panes().map((pane) => pane.scrollTop), focus, nth: controlsNamed(focus).indexOf(active) };
  stored.set(JSON.stringify([place, ...places().filter(({ key }) => key !== shown)].slice(0, mostPlaces)));
  shown = "";
}

/** Returns to the place on the page that has just been drawn, and reports whether there was one. */
export function enterPlace() {
  shown = history.state?.place ?? Math.random().toString(36);
  history.replaceState({ place: shown }, "");
  const place = places().find(({ key }) => key === shown);
  if (!place) return false;
  const control = controlsNamed(place.focus)[place.nth];
  if (control instanceof HTMLElement) control.focus({ preventScroll: true });
  panes().forEach((pane, i) => (pane.scrollTop = place.panes[i] ?? 0));
  scrollTo(0, place.top);
  return true;
}
