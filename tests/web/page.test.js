// Walks the status page in Chromium, as an operator would. The steps build on
// each other. PROXIES sets the size of the simulated fleet, and CHANGES the
// number of bars in the plot.

import assert from "node:assert/strict";
import { createServer, request } from "node:http";
import { join } from "node:path";
import { after, before, describe, it } from "node:test";

import axe from "axe-core";
import { chromium } from "playwright-core";

import { find, Fleet, listen, root } from "./fleet.js";

const browserPath = find("CHROMIUM_BIN", "chromium", "chromium-browser", "google-chrome");
const envoyPath = find("ENVOY_BIN", "envoy");
const missing = (!browserPath && "Chromium") || (!envoyPath && "Envoy");
const skip = missing && `${missing} is not installed; \`make test-tools\` installs it`;
if (skip && process.env.CI === "true") throw new Error(skip);

const markupID = `<img src=x onerror="window.broken=true"> & </a>#?`;
const envoyIDs = ["edge-ams-1", "edge-fra-1", "edge-lon-1", markupID];
const simulated = Number(process.env.PROXIES ?? 120);
const total = (simulated + envoyIDs.length).toLocaleString("en");

describe("the status page", { skip, timeout: 600_000 }, () => {
  /** @type {Fleet} */ let fleet;
  /** @type {import("playwright-core").Browser} */ let browser;
  /** @type {import("playwright-core").Page} */ let page;
  /** What the browser complained of, policy violations included. @type {string[]} */
  const complaints = [];
  /** @type {Set<string>} */
  const hosts = new Set();

  /** @param {string | RegExp} text */
  const see = (text) => page.getByText(text).first().waitFor();
  /** @param {string} name */
  const seeHeading = (name) => page.getByRole("heading", { name, exact: true }).waitFor();
  /** @param {string} name */
  const region = (name) => page.getByRole("region", { name });
  /** @param {number} n */
  const seeRows = (n) => page.waitForFunction((want) => document.querySelectorAll("tbody tr").length === want, n);

  /**
   * Checks the page for faults of accessibility in both themes, and saves a picture of each.
   * @param {string} name
   */
  async function inspect(name) {
    await page.evaluate(axe.source);
    for (const colorScheme of /** @type {const} */ (["dark", "light"])) {
      await page.emulateMedia({ colorScheme });
      await page.screenshot({ path: join(root, `bin/screenshots/${name}-${colorScheme}.png`), fullPage: true });
      const { violations } = /** @type {axe.AxeResults} */ (await page.evaluate("axe.run({preload: false})"));
      assert.deepEqual(violations.flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html} ${node.failureSummary}`)), []);
    }
  }

  before(async () => {
    fleet = new Fleet();
    await fleet.serve();
    browser = await chromium.launch({ executablePath: browserPath, args: ["--disable-gpu", "--disable-quic"] });
    page = await browser.newPage({ viewport: { width: 1280, height: 800 }, reducedMotion: "reduce" });
    page.setDefaultTimeout(Number(process.env.STEP_TIMEOUT_MS ?? 60_000));
    page.on("pageerror", (error) => complaints.push(error.message));
    page.on("console", (message) => {
      // Some steps make requests fail on purpose.
      if (message.type() === "error" && !message.text().startsWith("Failed to load resource")) complaints.push(message.text());
    });
    page.on("request", (sent) => hosts.add(new URL(sent.url()).host));
  });

  after(async () => {
    await browser?.close();
    await fleet.stop();
  });

  it("follows proxies as they connect, without a reload", async () => {
    await page.goto(`http://${fleet.httpAddress}/`);
    await seeHeading("No proxies connected");
    await inspect("overview-empty");
    fleet.attachSimulated(simulated);
    await fleet.attachEnvoys(envoyPath ?? "", envoyIDs);
    await see(`${total} of ${total} proxies in sync`);
    await seeHeading("Fleet in sync");
  });

  it("plots how long changes took", async () => {
    const changes = Number(process.env.CHANGES ?? 2);
    for (let port = 7000; port < 7000 + changes; port++) {
      fleet.edit("services.yaml", `port_value: ${port}`, `port_value: ${port + 1}`);
      await fleet.settle();
      await page.waitForResponse(/api\/v1\/convergence/);
    }
    await page.getByRole("img", { name: /Convergence time. Latest: .* median \d/ }).waitFor();
    await seeHeading("Fleet in sync");
    await inspect("overview");
  });

  it("pages through the fleet, and keeps the focus while it refreshes", async () => {
    await page.keyboard.press("p");
    await see(`1–50 of ${total}`);
    await seeRows(50);
    await inspect("proxies");
    await page.getByRole("link", { name: "Next" }).press("Enter");
    await see(`51–100 of ${total}`);
    await page.keyboard.press("j");
    await page.keyboard.press("j");
    const focused = await page.locator("tbody a:focus").elementHandle();
    for (let refreshes = 0; refreshes < 2; refreshes++) await page.waitForResponse(/api\/v1\/proxies/);
    assert.ok(await focused?.evaluate((link) => link === document.activeElement));
    await page.getByRole("link", { name: "Refusing 0" }).click();
    await see("No proxy matches.");
  });

  it("finds a node id with markup by keyboard alone, and shows it as text", async () => {
    await page.keyboard.press("o");
    await seeHeading("Fleet in sync");
    await page.keyboard.press("/");
    await page.locator("#search:focus").waitFor();
    await page.keyboard.type("<img src");
    await seeRows(1);
    await page.keyboard.press("ArrowDown");
    await page.keyboard.press("Enter");
    await seeHeading(markupID);
    await page.reload(); // the id survives the way through the address
    await seeHeading(markupID);
    assert.equal(await page.locator("main img").count(), 0);
    assert.equal(await page.evaluate("window.broken"), undefined);
  });

  it("draws a proxy's way from listener to endpoints", async () => {
    const graph = region("Traffic");
    assert.deepEqual(await graph.locator(".node b").allTextContents(),
      ["storefront", "shop", "catalog", "catalog", "checkout", "checkout", "search", "search"]);
    assert.equal(await graph.locator("path").count(), 7);
    await region("Recent pushes").getByText("services.yaml").first().waitFor();
    await inspect("proxy");

    await graph.getByRole("searchbox").fill("catalog");
    await graph.getByText("checkout").first().waitFor({ state: "detached" });
    await graph.getByRole("link", { name: /2 endpoints: 127.0.0.1:8001/ }).click();
    await region("Content").getByText("port_value: 8002").waitFor();
    await see(/services\.yaml:\d+/);
    await inspect("resource");
  });

  it("compares revisions field by field", async () => {
    fleet.edit("routes.yaml", "timeout: 5s", "timeout: 9s");
    await fleet.settle();
    await page.keyboard.press("r");
    await see("virtual_hosts");
    assert.match(await page.locator("del").innerText(), /5s/);
    assert.match(await page.locator("ins").innerText(), /9s/);
    await inspect("revisions");
  });

  it("names the line of a held edit", async () => {
    await page.keyboard.press("o");
    const line = fleet.edit("routes.yaml", "cluster: search", "cluster: serch");
    await seeHeading("1 edit held");
    await region("Needs attention").getByText(`routes.yaml:${line}:`).waitFor();
  });

  it("shows a halted rollout with Envoy's reason", async () => {
    fleet.edit("edge.yaml", `"open") end`, `"open")`);
    await seeHeading("Rollout halted");
    const issues = region("Needs attention");
    await issues.getByText(/script load error/).waitFor();
    await issues.getByRole("heading", { name: /Listener storefront at .*edge\.yaml:\d+/ }).waitFor();
    assert.match(await page.locator("[aria-current=step]").innerText(), /Wave 1/);
    await inspect("overview-halted");
  });

  it("fits a phone", async () => {
    await page.setViewportSize({ width: 390, height: 800 });
    assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
    await inspect("overview-phone");
    await page.setViewportSize({ width: 1280, height: 800 });
  });

  it("remembers a chosen theme", async () => {
    const background = () => page.evaluate(() => getComputedStyle(document.documentElement).backgroundColor);
    const light = await background();
    await page.getByRole("button", { name: "Theme: auto" }).click();
    await page.getByRole("button", { name: "Theme: light" }).click();
    await page.reload();
    await see("Theme: dark");
    assert.notEqual(await background(), light);
  });

  it("says when the server is out of reach, and recovers", async () => {
    await seeHeading("Rollout halted");
    await page.context().setOffline(true);
    await see(/The server does not answer.*This is its state at/);
    await page.context().setOffline(false);
    await page.getByRole("alert").waitFor({ state: "hidden" });
  });

  it("explains a link that leads nowhere", async () => {
    await page.goto(`http://${fleet.httpAddress}/#/proxies/proxy?id=gone`);
    await seeHeading("Nothing to show");
    await see(/gone/);
  });

  it("loads nothing from elsewhere", () => assert.deepEqual([...hosts], [fleet.httpAddress]));

  it("asks a caller from another host for a token", async (t) => {
    // A reverse proxy, as one would put in front of it, under a prefix.
    const front = createServer((req, res) => {
      const headers = { ...req.headers, "x-forwarded-for": req.socket.remoteAddress };
      request(`http://${fleet.httpAddress}${req.url?.replace("/pilot/", "/")}`, { headers }, (answer) => {
        answer.pipe(res.writeHead(answer.statusCode ?? 502, answer.headers));
      }).on("error", () => res.destroy()).end();
    });
    t.after(() => front.close().closeAllConnections());
    await page.goto(`http://${await listen(front)}/pilot/`);

    await page.locator("#token:focus").fill("not-the-token");
    await page.keyboard.press("Enter");
    await page.getByRole("alert").waitFor();
    await inspect("sign-in");
    await page.getByLabel("Token").fill(fleet.token);
    await page.keyboard.press("Enter");
    await seeHeading("Rollout halted");
    await page.reload();
    await seeHeading("Rollout halted");
    assert.ok(!page.url().includes(fleet.token));
    await page.getByRole("button", { name: "Forget token" }).click();
    await seeHeading("Sign in");
  });

  it("causes no complaint in the browser, and no data race in the server", () => {
    assert.deepEqual(complaints, []);
    assert.doesNotMatch(fleet.log, /DATA RACE/);
  });
});
