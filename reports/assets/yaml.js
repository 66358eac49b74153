// A case, from JSON text to the YAML of a case file that `opconform run` accepts.

const NUMBER = "\0"; // prefixes a number's own digits, which JSON.parse would round
const SPECIAL = /^[-+]?(nan|inf|infinity)$/i;
const RESERVED = /^(true|false|null|none|yes|no|on|off)$/i;

function yamlScalar(value, isText) {
  if (typeof value !== "string") return String(value);
  if (!isText && value.startsWith(NUMBER)) return value.slice(1);
  const plain = SPECIAL.test(value)
    ? !isText
    : /^[a-z_]([\w ./-]*[\w.])?$/i.test(value) && !RESERVED.test(value);
  const escape = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  if (plain) return value;
  if (value.includes('"') && !/[\p{C}\p{Zl}\p{Zp}']/u.test(value)) return `'${value}'`;
  return JSON.stringify(value).replace(/[\x7f-\x9f\u2028\u2029\ufffe\uffff]/g, escape);
}

function yamlFlow(value, key) {
  if (Array.isArray(value)) return `[${value.map((item) => yamlFlow(item)).join(", ")}]`;
  if (value === null || typeof value !== "object")
    return yamlScalar(value, ["name", "note", "file"].includes(key));
  return `{${Object.entries(value)
    .map(([name, item]) => `${yamlScalar(name, true)}: ${yamlFlow(item, name)}`)
    .join(", ")}}`;
}

function yamlList(name, items, indent) {
  const key = `${indent}${yamlScalar(name, true)}:`;
  if (!Array.isArray(items) || !items.length) return `${key} ${yamlFlow(items)}`;
  return [key, ...items.map((item) => `${indent}  - ${yamlFlow(item)}`)];
}

function parseCase(json) {
  const tokens = /"(?:[^"\\]|\\.)*"|-?\d[\d.eE+-]*/g;
  return JSON.parse(
    json.replace(tokens, (token) => (token[0] === '"' ? token : JSON.stringify(NUMBER + token))),
  );
}

function caseYaml(json) {
  const lines = Object.entries(parseCase(json)).flatMap(([key, value]) => {
    if (key === "steps") return yamlList(key, value, "");
    if (key !== "inputs") return `${key}: ${yamlFlow(value, key)}`;
    return ["inputs:", ...Object.entries(value).flatMap(([name, input]) => yamlList(name, input, "  "))];
  });
  return `cases:\n  - ${lines.join("\n    ")}\n`;
}
