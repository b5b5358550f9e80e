// Walks the status page of one server in Chromium, as an operator would. The steps build on
// each other. PROXIES sets the size of the simulated fleet, and CHANGES the
// number of bars in the plot.

import assert from "node:assert/strict";
import { after, before, describe, it } from "node:test";

import {
  closeBrowser, complaints, go, hosts, inspect, inspectOnPhone, openBrowser, page, phone, region, see, seeHeading, seeRows, skip, tabTo,
} from "./browser.js";
import { Fleet } from "./fleet.js";

const markupID = `<img src=x onerror="window.broken=true"> & </a>#?`;
const envoyIDs = ["edge-ams-1", "edge-fra-1", "edge-lon-1", markupID];
const simulated = Number(process.env.PROXIES ?? 120);
const total = (simulated + envoyIDs.length).toLocaleString("en");

describe("the status page", { skip, timeout: 600_000 }, () => {
  /** @type {Fleet} */ let fleet;
  /** @type {import("./fleet.js").Replica} */ let server;

  before(async () => {
    fleet = new Fleet();
    server = await fleet.serve("--rollout-pause", "200ms");
    await openBrowser();
  });

  after(async () => {
    await closeBrowser();
    await fleet.stop();
  });

  it("follows proxies as they connect, without a reload", async () => {
    await page.goto(`http://${server.http}/`);
    await seeHeading("No proxies connected");
    await inspect("overview-empty");
    fleet.attachSimulated(server, simulated, "sidecar", "mesh");
    await fleet.attachEnvoys(server, envoyIDs);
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

  it("counts what a search finds, whatever the page was and with a space at its end", async () => {
    await go("#/proxies?page=2");
    await see(`51–100 of ${total}`);
    await page.getByRole("searchbox").fill("edge- ");
    await see("1–3 of 3");
    assert.deepEqual((await page.locator(".segments a").allTextContents()).slice(0, 2), ["All 3", "Synced 3"]);
    await go("#/proxies?q=edge-&page=9");
    await see("1–3 of 3");
  });

  it("returns to the same place after Back and after a reload", async () => {
    await go("#/proxies");
    const link = page.locator("tbody a").nth(40);
    await link.focus();
    const [name, top] = [await link.innerText(), await page.evaluate(() => scrollY)];
    assert.ok(top > 1000);
    const isBack = () => page.waitForFunction(([text, y]) => document.activeElement?.textContent === text && scrollY === y, [name, top]);
    await page.keyboard.press("Enter");
    await seeHeading(name);
    assert.equal(await page.evaluate(() => scrollY), 0);
    await page.goBack();
    await isBack();
    await page.reload();
    await isBack();
  });

  it("keeps apart two proxies with one node id", async () => {
    const twins = ["east", "west"].map((cluster) => fleet.attachSimulated(server, 1, "twin", cluster));
    await go("#/proxies?q=twin");
    await seeRows(2);
    await inspectOnPhone("proxies");
    for (const cluster of ["east", "west"]) {
      await page.getByRole("row", { name: cluster }).getByRole("link").click();
      await region("About").getByText(cluster).waitFor();
      await see("2 streams have this node id");
      await page.goBack();
    }
    for (const twin of twins) twin.kill();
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
    assert.equal(await region("Recent pushes").locator("[title*=yaml], .clip").count(), 0, "a cause is cut off");
    await inspect("proxy");
    await inspectOnPhone("proxy");

    await graph.getByRole("searchbox").fill("catalog");
    await graph.getByText("checkout").first().waitFor({ state: "detached" });
    await graph.getByRole("link", { name: /2 endpoints: 127.0.0.1:8001/ }).click();
    await region("Content").getByText("port_value: 8002").waitFor();
    await see(/services\.yaml:\d+/);
    await inspect("resource");
  });

  it("says where a request goes, by keyboard alone", async () => {
    await page.keyboard.press("t");
    await tabTo(page.getByLabel("URL"));
    await page.keyboard.type("http://shop.example/cart?id=1&x=<b>");
    await page.keyboard.press("Tab");
    await page.keyboard.type("edge-ams-1");
    await page.keyboard.press("Enter");
    await seeHeading("To cluster checkout");
    await see(/routes\.yaml:\d+/);
    await see("shop.example/cart?id=1&x=<b>");
    await page.reload();
    await seeHeading("To cluster checkout");
    await inspect("trace");
    await inspectOnPhone("trace");
    await page.getByLabel("URL").fill("ftp://shop.example/");
    await page.keyboard.press("Enter");
    await page.getByRole("alert").getByText(/"ftp" is none of/).waitFor();
  });

  it("lists certificates, the first to expire first", async () => {
    await Promise.all([fleet.addCertificate("api.example", 80), fleet.addCertificate("shop.example", 5)]);
    await fleet.settle();
    await page.getByRole("link", { name: "Certificates" }).click();
    await seeRows(2);
    assert.match(await page.locator("tbody").innerText(), /shop\.example.*in 4 days.*api\.example.*in 79 days/s);
    await inspect("certificates");
  });

  // The Go tests of the Gateway API check this answer against a cluster.
  it("lists Gateways and routes with their faults, or says that it reads none", async () => {
    await go("#/gateways");
    await see(/does not read the Gateway API/);
    /** @type {import("../../pilot/internal/admin/web/api.js").GatewayList} */
    const json = {
      gatewayCount: 1,
      gateways: [{ kind: "Gateway", name: "infra/edge", addresses: ["192.0.2.1"], listeners: [{ name: "web", protocol: "HTTPS", port: 443, routes: 2 }] }],
      routeCount: 2,
      routes: [
        { kind: "HTTPRoute", name: "shop/cart", parents: ["infra/edge"], backends: ["shop/cart:80"], hostnames: ["shop.example"],
          faults: [{ condition: "ResolvedRefs", reason: "BackendNotFound", message: "Service shop/cart does not exist" }] },
        { kind: "GRPCRoute", name: "pay/api", parents: ["infra/edge"], backends: ["pay/api:9000"] },
      ],
    };
    await page.route(/api\/v1\/gateways/, (route) => route.fulfill({ json }));
    await page.getByRole("row", { name: /shop\/cart.*BackendNotFound.*does not exist/ }).waitFor();
    await see("HTTPS 443, 2 routes");
    await inspect("gateways");
    await inspectOnPhone("gateways");
    await page.unrouteAll();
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

  it("keeps a comparison and its menu steady while an undo adds to the history", async () => {
    const entries = () => region("History").locator(".hash").allTextContents();
    const [before, menu] = [await entries(), page.getByLabel("Compare with")];
    await menu.focus();
    const options = await menu.innerText();
    fleet.edit("routes.yaml", "timeout: 9s", "timeout: 5s");
    await fleet.settle();
    await region("History").getByRole("link").nth(before.length).waitFor();
    assert.deepEqual(await entries(), [before[1], ...before]);
    assert.equal(await menu.innerText(), options);
    assert.match(await page.locator("ins").innerText(), /9s/);

    // The revision that came back has two entries, and each has its own changes.
    await page.setViewportSize(phone);
    await region("History").getByRole("link").nth(2).click();
    await see("No earlier revision is kept");
    await region("History").getByRole("link").first().click();
    await page.locator("ins", { hasText: "5s" }).waitFor();
    assert.ok(((await page.locator("#chosen").boundingBox())?.y ?? Infinity) < phone.height / 2, "the chosen revision is off screen");
    await inspectOnPhone("revisions");
  });

  it("resolves the prefix of a revision, or says why not", async () => {
    const [first = "", second = ""] = await region("History").locator(".hash").allTextContents();
    await go(`#/revisions?to=${second.slice(0, 6)}&from=${first.slice(0, 7).toUpperCase()}`);
    await seeHeading(`Revision ${second}`);
    await page.locator("ins", { hasText: "9s" }).waitFor();
    await go(`#/revisions?to=${second}&from=nonsense`);
    await see("The history has no revision “nonsense”");
    await go("#/revisions?to=unknown");
    await see("The history has no revision “unknown”");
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

  it("shows that refusal beside an older one with the same text", async () => {
    await page.route(/api\/v1\/status/, async (route) => {
      /** @type {import("../../pilot/internal/admin/web/api.js").Status} */
      const status = await (await route.fetch()).json();
      await route.fulfill({ json: { ...status, refusals: [{ ...status.rollout.refusal, resources: [{ type: "listener", name: "older" }] }] } });
    });
    const older = page.getByRole("heading", { name: "Listener older" });
    await older.waitFor();
    assert.ok(await page.getByRole("heading", { name: /Listener storefront/ }).isVisible());
    await page.unrouteAll({ behavior: "wait" });
    await older.waitFor({ state: "detached" });
  });

  it("leads from the refusal to its proxy, resource and line", async () => {
    const issues = region("Needs attention");
    await issues.locator("a.name").click();
    await region("Recent pushes").waitFor();
    await issues.getByText(/script load error/).waitFor();
    await issues.getByRole("link", { name: /Listener storefront/ }).click();
    await page.locator("#changes").getByText(/edge\.yaml:\d+/).waitFor();
    await page.locator("ins", { hasText: /"open\\"\)"/ }).waitFor();
    await issues.getByText(/script load error/).waitFor();
    await page.keyboard.press("o");
    await seeHeading("Rollout halted");
  });

  it("fits a phone", () => inspectOnPhone("overview"));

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

  it("says within seconds that a suspended server is stale", async () => {
    server.process.kill("SIGSTOP");
    await page.getByRole("alert").getByText(/slow to answer.*This is its state at/).waitFor();
    await see("Stale"); // and not "Offline", which comes when the request times out
    server.process.kill("SIGCONT");
    await page.getByRole("alert").waitFor({ state: "hidden" });
  });

  it("explains a link that leads nowhere", async () => {
    await go("#/proxies/proxy?id=gone");
    await seeHeading("Nothing to show");
    await see(/gone/);
  });

  it("loads nothing from elsewhere", () => assert.deepEqual([...hosts], [server.http]));

  it("causes no complaint in the browser, and no data race in the server", () => {
    assert.deepEqual(complaints, []);
    assert.doesNotMatch(fleet.log, /DATA RACE/);
  });
});
