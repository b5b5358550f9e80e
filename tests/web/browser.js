// Chromium on the status page, with the few verbs that the tests use.

import assert from "node:assert/strict";
import { createServer, request } from "node:http";
import { join } from "node:path";

import axe from "axe-core";
import { chromium } from "playwright-core";

import { find, listen, root } from "./fleet.js";

/** @import { Browser, Locator, Page } from "playwright-core" */

const browserPath = find("CHROMIUM_BIN", "chromium", "chromium-browser", "google-chrome");
const missing = (!browserPath && "Chromium") || (!find("ENVOY_BIN", "envoy") && "Envoy") || (!find("ETCD_BIN", "etcd") && "etcd");

/** Why the tests cannot run, if they cannot. */
export const skip = missing && `${missing} is not installed; \`make test-tools\` installs it`;
if (skip && process.env.CI === "true") throw new Error(skip);

export const desktop = { width: 1280, height: 800 };
export const phone = { width: 380, height: 700 };

/** @type {Browser} */ let browser;
/** @type {Page} */ export let page;
/** What the browser complained of, policy violations included. @type {string[]} */
export const complaints = [];
/** @type {Set<string>} */
export const hosts = new Set();

export async function openBrowser() {
  browser = await chromium.launch({ executablePath: browserPath, args: ["--disable-gpu", "--disable-quic"] });
  page = await browser.newPage({ viewport: desktop, reducedMotion: "reduce" });
  page.setDefaultTimeout(Number(process.env.STEP_TIMEOUT_MS ?? 60_000));
  page.on("pageerror", (error) => complaints.push(error.message));
  page.on("console", (message) => {
    // Some steps make requests fail on purpose.
    if (message.type() === "error" && !message.text().startsWith("Failed to load resource")) complaints.push(message.text());
  });
  page.on("request", (sent) => hosts.add(new URL(sent.url()).host));
}

export const closeBrowser = () => browser?.close();

/** @param {string | RegExp} text */
export const see = (text) => page.getByText(text).first().waitFor();

/** @param {string} name */
export const seeHeading = (name) => page.getByRole("heading", { name, exact: true }).first().waitFor();

/** @param {string} name */
export const region = (name) => page.getByRole("region", { name });

/** @param {number} n */
export const seeRows = (n) => page.waitForFunction((want) => document.querySelectorAll("tbody tr").length === want, n);

/** @param {string} hash */
export const go = (hash) => page.goto(new URL(hash, page.url()).href);

/**
 * Presses Tab until a control has the focus.
 * @param {Locator} control
 */
export async function tabTo(control) {
  for (let presses = 0; !await control.evaluate((element) => element === document.activeElement); presses++) {
    assert.ok(presses < 100, `Tab does not reach ${control}`);
    await page.keyboard.press("Tab");
  }
}

/**
 * Checks the page for faults of accessibility in both themes, and saves a picture of each.
 * @param {string} name
 */
export async function inspect(name) {
  await page.evaluate(axe.source);
  const fullPage = !await page.getByRole("dialog").isVisible();
  for (const colorScheme of /** @type {const} */ (["dark", "light"])) {
    await page.emulateMedia({ colorScheme });
    await page.screenshot({ path: join(root, `bin/screenshots/${name}-${colorScheme}.png`), fullPage });
    const only = colorScheme === "dark" ? ', runOnly: "color-contrast"' : "";
    const { violations } = /** @type {axe.AxeResults} */ (await page.evaluate(`axe.run({preload: false${only}})`));
    assert.deepEqual(violations.flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html} ${node.failureSummary}`)), []);
  }
}

/**
 * Checks that, at a phone's width, no text lies beside the screen or is cut off. It saves a picture.
 * @param {string} name
 */
export async function inspectOnPhone(name) {
  await page.setViewportSize(phone);
  await page.screenshot({ path: join(root, `bin/screenshots/${name}-phone.png`) });
  const hidden = await page.evaluate(() => [...document.querySelectorAll("body :not(thead, thead *, svg *)")]
    .filter((element) => element.getBoundingClientRect().right > innerWidth ||
      getComputedStyle(element).overflowX !== "visible" && !element.matches("input") && element.scrollWidth > element.clientWidth + 1)
    .map((element) => element.outerHTML.slice(0, 150)));
  await page.setViewportSize(desktop);
  assert.deepEqual(hidden.slice(0, 3), [], name);
}

/**
 * Starts a reverse proxy, as one would put in front of a server, under a prefix. Its callers are not local.
 * @param {string} address the server's
 */
export async function startFront(address) {
  const front = createServer((req, res) => {
    const headers = { ...req.headers, "x-forwarded-for": req.socket.remoteAddress };
    req.pipe(request(`http://${address}${req.url?.replace("/pilot/", "/")}`, { method: req.method, headers }, (answer) => {
      answer.pipe(res.writeHead(answer.statusCode ?? 502, answer.headers));
    }).on("error", () => res.destroy()));
  });
  return { url: `http://${await listen(front)}/pilot/`, close: () => front.close().closeAllConnections() };
}
