// Writing a spec as YAML. The server does all the reading.

const BARE = /^[A-Za-z_/][\w./@-]*$/;
const RESERVED = /^(y|n|yes|no|true|false|on|off|null)$/i;
// JSON leaves these as they are, and YAML refuses them or takes them for line breaks.
const UNPRINTABLE = /[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]/g;

export const isMapping = (value) => value?.constructor === Object;

function inline(value) {
  if (Array.isArray(value)) return `[${value.map(inline).join(", ")}]`;
  if (typeof value === "string" && BARE.test(value) && !RESERVED.test(value)) return value;
  // YAML 1.1 takes 1e-8 for text, and 1.0e-8 for a number.
  if (typeof value === "number") return String(value).replace(/^(-?\d+)e/, "$1.0e");
  return JSON.stringify(value).replace(UNPRINTABLE, (each) => `\\u${each.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

const isBlock = (value) => isMapping(value) && Object.keys(value).length > 0;

/** Several lines that YAML reads back exactly: plain ASCII, with no blank at either end but one line break. */
const isLiteral = (value) => typeof value === "string" && /^[!-~][ -~\n]*[!-~]\n?$/.test(value) && value.includes("\n");

function literal(key, text) {
  const body = text.trimEnd().split("\n");
  return [`${key}: ${text.endsWith("\n") ? "|" : "|-"}`, ...body.map((line) => `  ${line}`)];
}

function lines(mapping) {
  return Object.entries(mapping).flatMap(([name, value]) => {
    const key = inline(name);
    if (isBlock(value)) return [`${key}:`, ...lines(value).map((line) => `  ${line}`)];
    if (isLiteral(value)) return literal(key, value);
    if (!Array.isArray(value) || !value.some(isBlock)) return [`${key}: ${inline(value)}`];
    const itemLines = (item) => (isBlock(item) ? lines(item) : [inline(item)]);
    return [`${key}:`, ...value.flatMap((item) => itemLines(item).map((line, at) => (at ? "    " : "  - ") + line))];
  });
}

export const toYaml = (mapping) => `${lines(mapping).join("\n")}\n`;
