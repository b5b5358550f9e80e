// Calls METHOD on TARGET with grpc-js, once for each line of input.
import { createInterface } from "node:readline";
import { Client, credentials } from "@grpc/grpc-js";
import { register } from "@grpc/grpc-js-xds";

// The reply is a short StringValue: a tag, a length, and the backend's name.
const headerBytes = 2;

register();
const [target, method] = process.argv.slice(2);
const client = new Client(target, credentials.createInsecure(), { "grpc.enable_retries": 0 });

/** @param {Buffer} bytes */
const unchanged = (bytes) => bytes;

/** @returns {Promise<string>} */
function call() {
  return new Promise((resolve) => {
    const options = { deadline: Date.now() + 30_000 };
    client.makeUnaryRequest(method, unchanged, unchanged, Buffer.alloc(0), options, (error, reply) =>
      resolve(error ? JSON.stringify(error.message) : `ok ${reply?.subarray(headerBytes)}`),
    );
  });
}

for await (const _ of createInterface({ input: process.stdin })) {
  console.log(await call());
}
client.close();
