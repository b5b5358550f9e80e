// Real servers with real Envoys and simulated proxies, all on loopback.

import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, existsSync, mkdirSync, mkdtempSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

process.setMaxListeners(30); // one for each program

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

/**
 * Returns addresses that stay this process's while nothing listens on them, in the way of tests/harness/ports.go.
 * @param {number} count
 */
export async function freeAddresses(count) {
  const [firstPort, portCount] = [20000, 6000];
  /** @param {number} port */
  const occupy = (port) => {
    const server = createServer().unref().listen(port, "127.0.0.1");
    return once(server, "listening").then(() => server, () => undefined);
  };
  const addresses = [];
  while (addresses.length < count) {
    const port = firstPort + Math.floor(Math.random() * portCount);
    const probe = await occupy(port + portCount) && await occupy(port);
    if (probe) {
      await once(probe.close(), "close");
      addresses.push(`127.0.0.1:${port}`);
    }
  }
  return addresses;
}

/** @typedef {{xds: string, http: string, process: import("node:child_process").ChildProcess}} Replica */

export class Fleet {
  dir = mkdtempSync(join(tmpdir(), "xdspilot-web-"));
  pilot = process.env.PILOT_BIN ?? join(root, "bin/pilot");
  tokens = { read: "a-token-that-may-only-read", change: "a-token-that-may-also-change" };
  log = "";
  /** @type {Replica[]} */
  #replicas = [];
  /** @type {import("node:child_process").ChildProcess[]} */
  #children = [];

  constructor() {
    cpSync(join(root, "tests/web/config"), join(this.dir, "config"), { recursive: true });
    mkdirSync(join(this.dir, "secrets"));
    for (const [name, token] of Object.entries(this.tokens)) writeFileSync(join(this.dir, name), token);
  }

  /** Starts an etcd, and returns the value of --store for it. */
  async startStore() {
    const [client, peer] = (await freeAddresses(2)).map((address) => `http://${address}`);
    this.#start(find("ETCD_BIN", "etcd") ?? "", [
      "--data-dir=etcd", "--unsafe-no-fsync", "--log-level=error", `--listen-client-urls=${client}`, `--advertise-client-urls=${client}`,
      `--listen-peer-urls=${peer}`, `--initial-advertise-peer-urls=${peer}`, `--initial-cluster=default=${peer}`,
    ]);
    await this.#untilOK(`${client}/health`);
    return `${client?.replace("http", "etcd")}/web`;
  }

  /**
   * Starts a replica on the config folder, and waits until it is ready.
   * @param {...string} flags
   * @returns {Promise<Replica>}
   */
  async serve(...flags) {
    const [xds = "", http = ""] = await freeAddresses(2);
    const replica = { xds, http, process: this.#start(this.pilot, [
      "serve", "--config", "config", "--secret-dir", "secrets", "--state-dir", `state-${this.#replicas.length}`,
      "--read-token-file", "read", "--change-token-file", "change", "--xds-addr", xds, "--http-addr", http, "--rollout", "1,50%,100%", ...flags,
    ]) };
    this.#replicas.push(replica);
    await this.#untilOK(`http://${http}/ready`);
    return replica;
  }

  /**
   * @param {Replica} replica
   * @param {string[]} ids
   * @param {...string} flags of pilot bootstrap
   */
  async attachEnvoys({ xds }, ids, ...flags) {
    const { stdout: bootstrap } = await promisify(execFile)(this.pilot, ["bootstrap", "--xds-addr", xds, ...flags]);
    for (const id of ids) {
      this.#start(find("ENVOY_BIN", "envoy") ?? "", [
        "--config-yaml", bootstrap, "--service-node", id, "--service-cluster", "edge",
        "--concurrency", "1", "--disable-hot-restart", "--log-level", "error", "--reject-unknown-dynamic-fields",
      ]);
    }
  }

  /**
   * @param {Replica} replica
   * @param {number} count
   * @param {string} prefix of their ids
   * @param {string} cluster
   */
  attachSimulated({ xds }, count, prefix, cluster) {
    return this.#start(process.env.PILOT_LOAD_BIN ?? join(root, "bin/pilot-load"), [
      "--server", xds, "--proxies", String(count), "--node-prefix", prefix, "--node-cluster", cluster, "--duration", "10m", "--quiet",
    ]);
  }

  /**
   * Puts a self-signed certificate where the servers read them.
   * @param {string} host
   * @param {number} days
   */
  async addCertificate(host, days) {
    const folder = mkdtempSync(join(this.dir, "certificate-"));
    await promisify(execFile)("openssl", [
      "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-subj", `/CN=${host}`, "-days", String(days),
      "-keyout", "tls.key", "-out", "tls.crt",
    ], { cwd: folder });
    renameSync(folder, join(this.dir, "secrets", host));
  }

  /**
   * @param {string} name of a config file
   * @param {string} text
   */
  write(name, text) {
    writeFileSync(join(this.dir, "next"), text);
    renameSync(join(this.dir, "next"), join(this.dir, "config", name));
  }

  /**
   * Replaces text in a config file, and returns the line that it is on.
   * @param {string} name
   * @param {string} from
   * @param {string} to
   */
  edit(name, from, to) {
    const text = readFileSync(join(this.dir, "config", name), "utf8");
    if (!text.includes(from)) throw new Error(`${name} lacks ${from}`);
    this.write(name, text.replace(from, to));
    return text.slice(0, text.indexOf(from)).split("\n").length;
  }

  /** Waits until every proxy has the latest edit, which then has its place in history. */
  async settle() {
    await promisify(execFile)(this.pilot, ["wait", "--server", this.#replicas[0]?.http ?? "", "--timeout", "2m"]);
  }

  async stop() {
    const running = this.#children.filter((child) => child.kill("SIGKILL"));
    await Promise.all(running.map((child) => once(child, "exit")));
    rmSync(this.dir, { recursive: true });
  }

  /** @param {string} url */
  async #untilOK(url) {
    for (const deadline = Date.now() + 120_000; !await fetch(url).then(({ ok }) => ok, () => false);) {
      if (Date.now() > deadline || this.#children.at(-1)?.exitCode !== null) throw new Error(`gave up waiting for ${url}:\n${this.log}`);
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
    return child;
  }
}
