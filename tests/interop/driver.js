// The driver for grpc-js. driver_test.go describes what it reads and prints.
import { createInterface } from "node:readline";
import { Client, Metadata, ServerCredentials, credentials } from "@grpc/grpc-js";
import { XdsChannelCredentials, XdsServer, XdsServerCredentials, register } from "@grpc/grpc-js-xds";

const method = "/test.Backend/Name";
// A reply is a short StringValue: a tag, a length, and the backend's name.
const tag = 10;
const headerBytes = 2;

/** @param {Buffer} bytes */
const unchanged = (bytes) => bytes;

/** @type {Map<string, Client>} */
const clients = new Map();

/** @param {string} number @param {string} target */
function call(number, target) {
  const client = clients.get(target) ?? new Client(target, new XdsChannelCredentials(credentials.createInsecure()));
  clients.set(target, client);
  const metadata = new Metadata();
  metadata.set("x-caller", "driver");
  const options = { deadline: Date.now() + 60_000 };
  client.makeUnaryRequest(method, unchanged, unchanged, Buffer.alloc(0), metadata, options, (error, reply) =>
    console.log(error ? `${number} ${error.code} ${JSON.stringify(error.details)}` : `${number} 0 ${reply?.subarray(headerBytes)}`),
  );
}

/** @param {string} address @param {string} name */
function serve(address, name) {
  const server = new XdsServer();
  const reply = Buffer.concat([Buffer.from([tag, name.length]), Buffer.from(name)]);
  /** @type {import("@grpc/grpc-js").handleUnaryCall<Buffer, Buffer>} */
  const handler = (_, done) => done(null, reply);
  server.register(method, handler, unchanged, unchanged, "unary");
  server.bindAsync(address, new XdsServerCredentials(ServerCredentials.createInsecure()), (error) => error && console.error(error));
}

register();
for await (const line of createInterface({ input: process.stdin })) {
  const [command, first, second] = line.split(" ");
  (command === "call" ? call : serve)(first, second);
}
