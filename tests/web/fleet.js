// A real server with real Envoys and simulated proxies, all on loopback.

import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, existsSync, mkdtempSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

// So that what was started ends with the test, whatever ends that.
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(1));

export const root = fileURLToPath(new URL("../..", import.meta.url));

/**
 * Finds a program as the Go tests do: by its variable, on PATH, or in the checkout.
 * @param {string} variable
 * @param {...string} names
 */
export function find(variable, ...names) {
  const folders = [...(process.env.PATH ?? "").split(delimiter), join(root, ".tools/bin")];
  return process.env[variable] || names.flatMap((name) => folders.map((folder) => join(folder, name))).find(existsSync);
}

/**
 * @param {import("node:net").Server} server
 * @returns {Promise<string>} the address that it got
 */
export async function listen(server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  return `127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (server.address()).port}`;
}

export class Fleet {
  dir = mkdtempSync(join(tmpdir(), "xdspilot-web-"));
  pilot = process.env.PILOT_BIN ?? join(root, "bin/pilot");
  token = "a-token-for-this-test-only";
  xdsAddress = "";
  httpAddress = "";
  log = "";
  /** @type {import("node:child_process").ChildProcess[]} */
  #children = [];

  /** Starts the server on a copy of the config folder, and waits until it is ready. */
  async serve() {
    cpSync(join(root, "tests/web/config"), join(this.dir, "config"), { recursive: true });
    writeFileSync(join(this.dir, "tokens"), this.token);
    const placeholders = [createServer(), createServer()];
    [this.xdsAddress = "", this.httpAddress = ""] = await Promise.all(placeholders.map(listen));
    await Promise.all(placeholders.map((server) => once(server.close(), "close")));
    this.#start(this.pilot, [
      "serve", "--config", "config", "--state-dir", "state", "--read-token-file", "tokens",
      "--xds-addr", this.xdsAddress, "--http-addr", this.httpAddress,
      "--rollout", "1,50%,100%", "--rollout-pause", "200ms",
    ]);
    await this.#until("pilot to be ready", () => fetch(`http://${this.httpAddress}/ready`).then(({ ok }) => ok, () => false));
  }

  /**
   * @param {string} envoy the program
   * @param {string[]} ids
   */
  async attachEnvoys(envoy, ids) {
    const { stdout: bootstrap } = await promisify(execFile)(this.pilot, ["bootstrap", "--xds-addr", this.xdsAddress]);
    for (const id of ids) {
      this.#start(envoy, [
        "--config-yaml", bootstrap, "--service-node", id, "--service-cluster", "edge",
        "--concurrency", "1", "--disable-hot-restart", "--log-level", "error", "--reject-unknown-dynamic-fields",
      ]);
    }
  }

  /** @param {number} count */
  attachSimulated(count) {
    this.#start(process.env.PILOT_LOAD_BIN ?? join(root, "bin/pilot-load"), [
      "--server", this.xdsAddress, "--proxies", String(count), "--node-prefix", "sidecar", "--node-cluster", "mesh",
      "--duration", "10m", "--quiet",
    ]);
  }

  /**
   * Replaces text in a config file, and returns the line that it is on.
   * @param {string} name
   * @param {string} from
   * @param {string} to
   */
  edit(name, from, to) {
    const path = join(this.dir, "config", name);
    const text = readFileSync(path, "utf8");
    if (!text.includes(from)) throw new Error(`${name} lacks ${from}`);
    writeFileSync(join(this.dir, "next"), text.replace(from, to));
    renameSync(join(this.dir, "next"), path);
    return text.slice(0, text.indexOf(from)).split("\n").length;
  }

  /** Waits until every proxy has the latest edit. */
  async settle() {
    const api = `http://${this.httpAddress}/api/v1`;
    await fetch(`${api}/reload`, { method: "POST" });
    await this.#until("the fleet to be in sync", async () => {
      /** @type {import("../../pilot/internal/admin/web/api.js").Progress} */
      const { proxies, rollout } = await (await fetch(`${api}/progress`)).json();
      return proxies.synced === proxies.total && rollout.phase === "complete";
    });
  }

  async stop() {
    const running = this.#children.filter((child) => child.kill("SIGKILL"));
    await Promise.all(running.map((child) => once(child, "exit")));
    rmSync(this.dir, { recursive: true });
  }

  /**
   * @param {string} what
   * @param {() => Promise<boolean>} done
   */
  async #until(what, done) {
    for (const deadline = Date.now() + 120_000; !(await done());) {
      if (Date.now() > deadline || this.#children[0]?.exitCode !== null) throw new Error(`gave up waiting for ${what}:\n${this.log}`);
      await new Promise((resolve) => setTimeout(resolve, 50));
    }
  }

  /**
   * @param {string} program
   * @param {string[]} args
   */
  #start(program, args) {
    const child = spawn(program, args, { cwd: this.dir, stdio: ["ignore", "ignore", "pipe"] });
    child.stderr.on("data", (chunk) => (this.log += chunk));
    process.on("exit", () => child.kill("SIGKILL"));
    this.#children.push(child);
  }
}
