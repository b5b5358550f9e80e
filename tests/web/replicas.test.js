// Walks the status page of two replicas that share a store: signing in, the whole
// fleet from one of them, and every action. The steps build on each other.

import assert from "node:assert/strict";
import { createServer, get } from "node:http";
import { after, before, describe, it } from "node:test";

import {
  closeBrowser, complaints, go, inspect, inspectOnPhone, openBrowser, page, region, see, seeHeading, seeRows, skip, startFront, tabTo,
} from "./browser.js";
import { Fleet, freeAddresses, listen } from "./fleet.js";

/** @import { Replica } from "./fleet.js" */

/** @param {number} n */
const clusters = (n) => JSON.stringify({
  apiVersion: "xdspilot.dev/v1", kind: "EnvoyConfig", metadata: { name: "batch" },
  spec: { match: { cluster: ["batch"] }, static_resources: { clusters: Array.from({ length: n }, (_, i) => ({ name: `job-${i}` })) } },
});

describe("the status page of a fleet", { skip, timeout: 600_000 }, () => {
  /** @type {Fleet} */ let fleet;
  /** @type {Replica} */ let near;
  /** @type {Replica} */ let far;
  /** @type {Awaited<ReturnType<typeof startFront>>} */ let front;
  let storefront = "";

  const dialog = () => page.getByRole("dialog");
  /** @param {string} name */
  const button = (name) => page.getByRole("button", { name, exact: true });
  /** @param {number} n */
  const seeWave = (n) => page.locator("[aria-current=step]", { hasText: `Wave ${n}` }).waitFor();
  /** @returns {Promise<import("../../pilot/internal/admin/web/api.js").Rollout>} */
  const rollout = async () => (await fetch(`http://${near.http}/api/v1/rollout`)).json();

  /** @param {string} token */
  async function signIn(token) {
    await page.locator("#token:focus").fill(token);
    await page.keyboard.press("Enter");
  }

  /**
   * Opens an action's dialog by keyboard alone, and waits for its diff.
   * @param {string} label
   */
  async function begin(label) {
    await tabTo(button(`${label}…`));
    await page.keyboard.press("Enter");
    await dialog().getByRole("button", { name: label }).waitFor();
  }

  /** @param {string} label */
  async function confirm(label) {
    await tabTo(dialog().getByRole("button", { name: label }));
    await page.keyboard.press("Enter");
    await dialog().waitFor({ state: "hidden" });
  }

  /** @param {string} label */
  const act = (label) => begin(label).then(() => confirm(label));

  before(async () => {
    fleet = new Fleet();
    fleet.write("batch.json", clusters(14));
    [storefront = ""] = await freeAddresses(1);
    fleet.edit("edge.yaml", "port_value: 0", `port_value: ${storefront.split(":")[1]}`);
    const flags = ["--store", await fleet.startStore(), "--rollout-pause", "1h"];
    near = await fleet.serve(...flags);
    far = await fleet.serve(...flags);
    fleet.attachSimulated(near, 40, "near", "mesh");
    fleet.attachSimulated(far, 60, "far", "batch");
    front = await startFront(near.http);
    await Promise.all([openBrowser(), fleet.settle()]);
  });

  after(async () => {
    await closeBrowser();
    front?.close();
    await fleet.stop();
  });

  it("asks a caller from another host for a token", async () => {
    await page.goto(front.url);
    await signIn("not-the-token");
    await page.getByRole("alert").waitFor();
    await inspect("sign-in");
    await signIn(fleet.tokens.read);
    await see("100 of 100 proxies in sync");
    await page.reload();
    await seeHeading("Fleet in sync");
    assert.ok(!page.url().includes(fleet.tokens.read));
  });

  it("pages through the proxies of both replicas, and opens one of the other", async () => {
    const names = [];
    for (const [number, range] of ["1–50", "51–100"].entries()) {
      await go(`#/proxies?page=${number + 1}`);
      await see(`${range} of 100`);
      await seeRows(50);
      names.push(...await page.locator("tbody a").allTextContents());
    }
    assert.equal(new Set(names).size, 100);
    await go("#/proxies/proxy?id=far-7");
    await region("Traffic").getByRole("link", { name: /job-0/ }).first().click();
    await see(/batch\.json:1/);
  });

  it("shows the replicas and their store", async () => {
    await page.getByRole("link", { name: "Replicas" }).click();
    await region("Store").getByText("Reachable").waitFor();
    await seeRows(2);
    await page.getByRole("row", { name: /serves this page.* 40 / }).waitFor();
    await see("Leader");
    await inspect("replicas");
  });

  it("counts the proxies on each revision by view, and offers a reader no action", async () => {
    fleet.edit("services.yaml", "name: search", "name: search\n  connect_timeout: 3s");
    await page.keyboard.press("o");
    await see(/2 proxies on the candidate \w+, 98 proxies on the stable revision/);
    await page.keyboard.press("w");
    await see("You may read, but not change.");
    await see("1 in each view");
    for (const name of ["base 39 1", "cluster=batch 59 1"]) await page.getByRole("row", { name }).waitFor();
    await region("Gates").getByText("watching the canaries").waitFor();
    assert.equal(await page.locator("main button").count(), 0);
  });

  it("lets no page of another origin act, even where the viewer needs no token", async (t) => {
    const other = createServer((_, res) => res.setHeader("Content-Type", "text/html")
      .end(`<form method="post" action="http://${near.http}/api/v1/rollout/abort"><button>Send</button></form>`));
    t.after(() => other.close().closeAllConnections());
    await page.goto(`http://${await listen(other)}/`);
    await button("Send").click();
    await see("requests from other sites are refused");
    assert.equal((await rollout()).phase, "progressing");
  });

  it("shows the diff first, and does nothing unless that is confirmed", async () => {
    await page.goto(`${front.url}#/rollout`);
    await button("Forget token").click();
    await signIn(fleet.tokens.change);
    await begin("Abort");
    await dialog().locator("del", { hasText: "3s" }).waitFor();
    await dialog().getByText("concerns 2 canaries").waitFor();
    await inspect("confirm");
    await inspectOnPhone("confirm");
    await page.keyboard.press("Enter");
    await page.keyboard.press("Escape");
    await page.locator("[data-action=abort]:focus").waitFor();
    assert.equal((await rollout()).phase, "progressing");
  });

  it("pauses, resumes and promotes by keyboard alone", async () => {
    await begin("Pause");
    await tabTo(page.getByLabel("Reason"));
    await page.keyboard.type("latency & <errors>");
    await page.keyboard.press("Tab");
    await page.keyboard.type("ana");
    await confirm("Pause");
    await region("Gates").getByText("waiting for pilot rollout resume").waitFor();
    await act("Resume");
    await act("Promote");
    await seeWave(2);
  });

  it("refuses to promote a rollout that has stopped meanwhile", async () => {
    await begin("Promote");
    await fetch(`http://${near.http}/api/v1/rollout/pause`, { method: "POST" });
    await dialog().getByRole("button", { name: "Promote" }).click();
    await dialog().getByRole("alert").getByText("Nothing was done: the phase is now paused").waitFor();
    await button("Cancel").click();
    await act("Resume");
    await region("Progress").getByText("Progressing").waitFor();
  });

  it("refuses to confirm once another revision has arrived, and aborts that one", async () => {
    await begin("Promote");
    fleet.edit("services.yaml", "connect_timeout: 3s", "connect_timeout: 4s");
    await page.locator("main ins", { hasText: "4s" }).waitFor();
    await dialog().getByRole("button", { name: "Promote" }).click();
    await dialog().getByRole("alert").getByText(/Nothing was done: the latest revision is now/).waitFor();
    await button("Cancel").click();
    await seeWave(1);
    await act("Abort");
    await see("Aborted: an operator aborted it");
    assert.equal((await rollout()).phase, "aborted");
  });

  it("rolls back, and says so on the page of revisions", async () => {
    const { serving: first = "" } = await rollout();
    await act("Try again");
    for (const wave of [1, 2, 3]) {
      await seeWave(wave);
      await act("Promote");
    }
    await region("Progress").getByText("Complete").waitFor();
    await fleet.settle();
    await go(`#/revisions?to=${first}`);
    await seeHeading(`Revision ${first}`);
    await begin("Roll back");
    await dialog().locator("del", { hasText: "4s" }).waitFor();
    await dialog().getByText("concerns 100 of 100 proxies").waitFor();
    await confirm("Roll back");
    await see(new RegExp(`Rolled back to ${first} .* by ana`));
    await region("History").getByText("Rolled back").waitFor();
    assert.equal((await rollout()).serving, first);
    await inspect("revisions-rolled-back");
    await act("End the rollback");
    await page.locator("#banner-rollback").waitFor({ state: "detached" });
    fleet.edit("services.yaml", "\n  connect_timeout: 4s", "");
    await fleet.settle();
  });

  it("has who did what in the log", async () => {
    await page.keyboard.press("l");
    await page.getByRole("row", { name: /Pause.*latency & <errors>.*ana \(unverified\)/ }).waitFor();
    await inspect("log");
    await inspectOnPhone("log");
    await page.getByRole("searchbox").fill("latency ");
    await seeRows(1);
  });

  it("approves only the removals that it has shown", async () => {
    await go("#/");
    fleet.write("batch.json", clusters(1));
    await begin("Approve");
    assert.equal(await dialog().getByText("Removed").count(), 13);
    fleet.write("batch.json", clusters(2));
    await page.locator("main").getByText("removes 12 of").waitFor();
    await dialog().getByRole("button", { name: "Approve" }).click();
    await dialog().getByRole("alert").getByText(/the edits that wait for approval have changed/).waitFor();
    await button("Cancel").click();
    await act("Approve");
    await seeHeading("Rolling out");
    fleet.write("batch.json", clusters(14));
    await fleet.settle();
  });

  it("plots a failing canary beside the rest", async (t) => {
    await fleet.attachEnvoys(near, ["edge-ams-1"], "--report-traffic");
    await fleet.attachEnvoys(far, ["edge-fra-1"], "--report-traffic");
    await see("102 of 102 proxies in sync");
    // The Envoys share one port, and each request has a connection of its own.
    const traffic = setInterval(() => get(`http://${storefront}/ping`, { agent: false }, (answer) => answer.resume()).on("error", () => {}), 15);
    t.after(() => clearInterval(traffic));
    fleet.edit("routes.yaml", "status: 200", "status: 503");
    await seeHeading("Rollout halted");
    await page.keyboard.press("w");
    await region("Gates").getByText(/5xx.*against/).waitFor();
    const plot = page.getByRole("img", { name: /^5xx on whole proxy\. Canaries: \d+% of \d+\. The rest: 0% of \d+/ });
    assert.match(await plot.locator("path.canaries").first().getAttribute("d") ?? "", /L/);
    await inspect("rollout");
    await inspectOnPhone("rollout");
    await act("Override the gate");
    await region("Progress").getByText("Progressing").waitFor();
  });

  it("says that a replica does not answer, and leaves its proxies out", async () => {
    far.process.kill("SIGSTOP");
    await page.keyboard.press("p");
    await see(/No answer from .* The proxies there are not counted/);
    await see("1–41 of 41");
  });

  it("causes no complaint in the browser, and no data race in the servers", () => {
    assert.deepEqual(complaints, []);
    assert.doesNotMatch(fleet.log, /DATA RACE/);
  });
});
