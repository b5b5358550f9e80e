// Shows the page that the address names, and keeps it up to date.
//
// A page is a function from the address's parameters to content. It is run
// again every second, and its result is patched into the document.

import { get, query, StatusError, token } from "./client.js";
import { setUpControls } from "./controls.js";
import { byID, h, patch } from "./dom.js";
import { capitalize, clock } from "./format.js";
import { overviewPage, verdict } from "./overview.js";
import { proxiesPage } from "./proxies.js";
import { proxyPage } from "./proxy.js";
import { resourcePage } from "./resource.js";
import { revisionsPage } from "./revisions.js";
import { signInForm } from "./signin.js";

/** @import { Content } from "./dom.js" */
/** @typedef {Partial<Record<string, string>>} Params */
/** @typedef {(params: Params, status: import("../api.js").Status) => Promise<Content>} Page */

const refreshMs = 1000;
const longestPauseMs = 5000;
const typingPauseMs = 120;

/** @type {Map<string, Page>} */
const pages = new Map([
  ["", overviewPage],
  ["proxies", proxiesPage],
  ["proxies/proxy", proxyPage],
  ["proxies/resource", resourcePage],
  ["revisions", revisionsPage],
]);

const main = byID("main");
let timer = 0;
let latestRefresh = 0;
let lastAnswer = "";
/** @type {string | undefined} */
let shownPath = address().path;

function address() {
  const url = new URL(location.hash.replace(/^#\/*/, "/"), "http://page/");
  return { path: url.pathname.slice(1), params: Object.fromEntries(url.searchParams) };
}

async function refresh() {
  clearTimeout(timer);
  const id = ++latestRefresh;
  const { path, params } = address();
  const started = performance.now();
  const result = await load(path, params);
  if (id !== latestRefresh) return; // the viewer has moved on
  if (result instanceof StatusError && [401, 403].includes(result.status)) {
    showConnection("idle", "Signed out");
    document.title = "Sign in · xdspilot";
    patch(main, signInForm(result));
    byID("token").focus();
    shownPath = undefined;
    return; // asking again would only count as failed attempts
  }
  if (result instanceof Error) {
    const shown = lastAnswer && ` This is its state at ${clock(lastAnswer)}.`;
    showConnection("bad", "Offline", `The server does not answer (${result.message}).${shown} Trying again.`);
    document.title = "Offline · xdspilot";
  } else {
    lastAnswer = new Date().toISOString();
    showConnection("good", "Live");
    document.title = `${verdict(result.status).title} · xdspilot`;
    show(path, result.content);
  }
  // A server that is slow to answer is busy, and is asked less often.
  const pauseMs = Math.max(refreshMs, Math.min(3 * (performance.now() - started), longestPauseMs));
  if (!document.hidden) timer = window.setTimeout(refresh, pauseMs);
}

/**
 * @param {string} path
 * @param {Params} params
 */
async function load(path, params) {
  try {
    const status = await get("status");
    const page = pages.get(path) ?? (async () => notice("There is no such page."));
    const content = await page(params, status).catch((error) => {
      if (error instanceof StatusError) return notice(capitalize(error.message));
      throw error;
    });
    return { status, content };
  } catch (error) {
    return error instanceof Error ? error : new Error(String(error));
  }
}

/** @param {string} message */
function notice(message) {
  return h("section.card.narrow", {},
    h("h1", {}, "Nothing to show"),
    h("p.muted", {}, message),
    h("a", { href: "#/" }, "Go to the overview"));
}

/**
 * @param {string} path
 * @param {Content} content
 */
function show(path, content) {
  if (path !== shownPath) {
    shownPath = path;
    main.replaceChildren();
    main.focus();
    scrollTo(0, 0);
  }
  patch(main, content);
  for (const link of document.querySelectorAll("a[data-section]")) {
    link.ariaCurrent = link.getAttribute("data-section") === path.split("/")[0] ? "page" : null;
  }
}

/**
 * @param {string} tone
 * @param {string} label
 * @param {string} [outage]
 */
function showConnection(tone, label, outage) {
  byID("connection").className = `connection ${tone}`;
  patch(byID("connection"), label);
  byID("outage").hidden = !outage;
  patch(byID("outage"), outage);
  byID("sign-out").hidden = !token.get();
}

async function followAddress() {
  await refresh();
  for (const form of main.querySelectorAll("form")) form.reset(); // to what the address says
}

/** @param {string} hash */
function go(hash) {
  history.pushState(null, "", hash);
  return followAddress();
}

// A field that a page marks with data-param edits the address, so that every
// state of a page has a link.
main.addEventListener("input", ({ target }) => {
  if (!(target instanceof HTMLInputElement || target instanceof HTMLSelectElement) || !target.dataset.param) return;
  const { path, params } = address();
  history.replaceState(null, "", `#/${path}${query({ ...params, page: "", [target.dataset.param]: target.value })}`);
  latestRefresh++; // an answer on its way is for the old text
  clearTimeout(timer);
  timer = window.setTimeout(refresh, typingPauseMs);
});

main.addEventListener("submit", (event) => {
  event.preventDefault();
  const field = main.querySelector("#token");
  if (field instanceof HTMLInputElement) token.set(field.value.trim());
  refresh();
});

byID("sign-out").addEventListener("click", () => {
  token.set("");
  refresh();
});

addEventListener("hashchange", followAddress);

document.addEventListener("visibilitychange", () => {
  if (!document.hidden && !document.getElementById("token")) refresh();
});

setUpControls(go);
refresh();
