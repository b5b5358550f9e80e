// JSON values shown the way they are written in config files.

import { h } from "./dom.js";
import { plural } from "./format.js";

const mostLines = 1000;

/**
 * @param {unknown} value
 * @param {"pre" | "ins" | "del"} [tag]
 */
export function yamlBlock(value, tag = "pre") {
  const text = lines(value);
  if (text.length > mostLines) text.splice(mostLines, Infinity, `# and ${plural(text.length - mostLines, "more line")}`);
  return h(`${tag}.yaml`, {}, text.join("\n"));
}

/**
 * @param {unknown} value
 * @returns {string[]}
 */
function lines(value) {
  if (isScalar(value)) return [scalar(value)];
  if (Array.isArray(value)) return value.flatMap((item) => lines(item).map((line, i) => (i ? "  " : "- ") + line));
  return Object.entries(value ?? {}).flatMap(([key, item]) => {
    if (typeof item === "string" && item.includes("\n")) return [`${scalar(key)}: |`, ...item.trimEnd().split("\n").map(indent)];
    if (isScalar(item)) return [`${scalar(key)}: ${scalar(item)}`];
    return [`${scalar(key)}:`, ...(Array.isArray(item) ? lines(item) : lines(item).map(indent))];
  });
}

/** @param {string} line */
const indent = (line) => `  ${line}`;

/** @param {unknown} value */
const isScalar = (value) => typeof value !== "object" || value === null || Object.keys(value).length === 0;

/**
 * Quotes a string wherever YAML might read it as something else.
 * @param {unknown} value
 */
function scalar(value) {
  const plain = typeof value === "string" && /^[\w/][\w./-]*$/.test(value) &&
    !/^(true|false|null|yes|no|on|off|y|n)$/i.test(value) && Number.isNaN(Number(value));
  return plain ? value : JSON.stringify(value);
}
