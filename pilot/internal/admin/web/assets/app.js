// Shows the page that the address names, and keeps it up to date.
//
// A page is a function from the address's parameters to content. It is run
// again every second, and its result is patched into the document.

import { address, amend, href } from "./address.js";
import { banners } from "./banners.js";
import { certificatesPage } from "./certificates.js";
import { asError, orRefusal, StatusError, token } from "./client.js";
import { setUpConfirmation } from "./confirm.js";
import { expectAnswer, showLive, showOffline, showSignedOut } from "./connection.js";
import { setUpControls } from "./controls.js";
import { byID, h, patch } from "./dom.js";
import { loadFleet } from "./fleet.js";
import { capitalize } from "./format.js";
import { gatewaysPage, readsGateways } from "./gateways.js";
import { logPage } from "./log.js";
import { overviewPage } from "./overview.js";
import { enterPlace, leavePlace } from "./place.js";
import { proxiesPage } from "./proxies.js";
import { proxyPage } from "./proxy.js";
import { replicasPage } from "./replicas.js";
import { resourcePage } from "./resource.js";
import { revisionsPage } from "./revisions.js";
import { rolloutPage } from "./rollout.js";
import { signInForm } from "./signin.js";
import { tracePage } from "./trace.js";
import { verdict } from "./verdict.js";

/** @import { Params } from "./address.js" */
/** @import { Content } from "./dom.js" */
/** @import { Fleet } from "./fleet.js" */
/** @typedef {(params: Params, fleet: Fleet) => Promise<Content>} Page */

const refreshMs = 1000;
const longestPauseMs = 2000;
const typingPauseMs = 120;

/** @type {Map<string, Page>} */
const pages = new Map([
  ["", overviewPage],
  ["rollout", rolloutPage],
  ["proxies", proxiesPage],
  ["proxies/proxy", proxyPage],
  ["proxies/resource", resourcePage],
  ["revisions", revisionsPage],
  ["replicas", replicasPage],
  ["gateways", gatewaysPage],
  ["certificates", certificatesPage],
  ["log", logPage],
  ["trace", tracePage],
]);

const main = byID("main");
let timer = 0;
let latestRefresh = 0;
/** Set until the page that the address names has been drawn. */
let arriving = true;
/** @type {string | undefined} */
let shownSubject = subject();

/** What the address is about. Its other parameters only filter or compare. */
function subject() {
  const { path, params: { id, name } } = address();
  return href(path, { id, name });
}

async function refresh() {
  clearTimeout(timer);
  const id = ++latestRefresh;
  const started = performance.now();
  const result = await load().catch(asError);
  if (id !== latestRefresh) return; // the viewer has moved on
  if (result instanceof StatusError && [401, 403].includes(result.status)) {
    showSignedOut();
    patch(main, signInForm(result));
    byID("token").focus();
    [shownSubject, arriving] = [undefined, true];
    return; // asking again would only count as failed attempts
  }
  if (result instanceof Error) {
    showOffline(result);
  } else {
    showLive();
    show(result.fleet, result.content);
  }
  // A server that is slow to answer is busy, and is asked less often.
  const pauseMs = Math.max(refreshMs, Math.min(3 * (performance.now() - started), longestPauseMs));
  if (!document.hidden) timer = window.setTimeout(refresh, pauseMs);
}

async function load() {
  const { path, params } = address();
  const fleet = await loadFleet();
  const page = pages.get(path) ?? (async () => notice("There is no such page."));
  const content = await orRefusal(page(params, fleet));
  return { fleet, content: content instanceof StatusError ? notice(capitalize(content.message)) : content };
}

/** @param {string} message */
function notice(message) {
  return h("section.card.narrow", {},
    h("h1", {}, "Nothing to show"),
    h("p.muted", {}, message),
    h("a", { href: "#/" }, "Go to the overview"));
}

/**
 * @param {Fleet} fleet
 * @param {Content} content
 */
function show(fleet, content) {
  document.title = `${verdict(fleet).title} · xdspilot`;
  if (subject() !== shownSubject) {
    shownSubject = subject();
    main.replaceChildren();
    main.focus();
    scrollTo(0, 0);
  }
  patch(main, banners(fleet), content);
  byID("gateways-link").hidden = !readsGateways(fleet);
  for (const link of document.querySelectorAll("a[data-section]")) {
    link.ariaCurrent = link.getAttribute("data-section") === address().path.split("/")[0] ? "page" : null;
  }
  if (!arriving) return;
  arriving = false;
  for (const form of main.querySelectorAll("form")) form.reset(); // to what the address says
  if (!enterPlace()) bringIntoView(main.querySelector("[data-chosen]"));
}

/** @param {Element | null} element */
function bringIntoView(element) {
  const top = element?.getBoundingClientRect().top ?? 0;
  if (top < 0 || top > innerHeight / 2) element?.scrollIntoView();
}

function followAddress() {
  leavePlace();
  arriving = true;
  return refresh();
}

/** @param {string} hash */
function go(hash) {
  if (hash !== location.hash) history.pushState(null, "", hash);
  return followAddress();
}

// A field that a page marks with data-param edits the address, so that every
// state of a page has a link.
main.addEventListener("input", ({ target }) => {
  if (!(target instanceof HTMLInputElement || target instanceof HTMLSelectElement) || !target.dataset.param) return;
  amend({ page: "", [target.dataset.param]: target.value });
  latestRefresh++; // an answer on its way is for the old text
  clearTimeout(timer);
  timer = window.setTimeout(refresh, typingPauseMs);
});

main.addEventListener("submit", (event) => {
  event.preventDefault();
  const form = /** @type {HTMLFormElement} */ (event.target);
  const fields = Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value).trim()]));
  if (form.id === "sign-in") token.set(fields.token ?? "");
  if (form.dataset.page) go(href(form.dataset.page, fields));
  else refresh();
});

byID("sign-out").addEventListener("click", () => {
  token.set("");
  refresh();
});

addEventListener("hashchange", followAddress);

document.addEventListener("visibilitychange", () => {
  if (document.hidden || document.getElementById("token")) return;
  expectAnswer();
  refresh();
});

setUpControls(go);
setUpConfirmation(refresh);
expectAnswer();
refresh();
