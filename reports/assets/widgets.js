// Pieces that several pages use. Text only ever enters the page as text nodes and attribute values.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}

// h("p.muted", {title: "x"}, children...). Children that are false or empty are skipped.
function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.className = classes.join(" ");
  return fill(node, attributes, children);
}

const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const number = (value) => value.toLocaleString("en");
const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const link = (changes, ...children) => h("a", { href: address(changes) }, children);
const casesAddress = (changes) => leadingTo({ view: "cases", ...changes });
const casesLink = (changes, ...children) => h("a", { href: casesAddress(changes) }, children);
const muted = (...children) => h("span.muted", null, children);
const empty = (...children) => h("p.empty", null, children);
const section = (title, ...children) => h("section", null, h("h2", null, title), children);
const mark = (verdict) =>
  h(`span.mark.${VERDICTS[verdict].tone}`, { "aria-hidden": "true" }, VERDICTS[verdict].mark);
const badge = (verdict, text = verdict) =>
  h(`span.badge.${VERDICTS[verdict].tone}`, { title: VERDICTS[verdict].means }, mark(verdict), text);

// A case's id, which may wrap after its punctuation.
const caseName = (id) => id.split(/(?<=[/,=[_])/).map((part) => [part, h("wbr")]);

// A long list is cut short, and is whole in its tooltip.
const someOf = (names, most = 6) =>
  names.length <= most + 1
    ? names.join(", ")
    : h(
        "span",
        { title: names.join(", ") },
        `${names.slice(0, most).join(", ")} and ${names.length - most} more`,
      );

// What the reader has opened or closed stays so when its page is drawn again.
const unfolded = new Map();

function foldable(selector, key, open, ...children) {
  const node = h(`details.${selector}`, { open: unfolded.get(key) ?? open }, children);
  node.firstChild.addEventListener("click", () => unfolded.set(key, !node.open));
  return node;
}

function picker(name, values, chosen) {
  const pick = (value) =>
    h(
      "a",
      { id: `pick-${value}`, href: leadingTo({ [name]: value }), "aria-current": value === chosen && "true" },
      value,
    );
  return h("nav.picker", { "aria-label": name }, values.map(pick));
}

function ulps(value) {
  if (value == null) return "";
  if (value >= 1e6) return value.toExponential(1).replace("e+", "e");
  return value >= 100 ? number(Math.round(value)) : String(Number(value.toPrecision(3)));
}

function describe(tally) {
  const parts = tally.verdicts.map((verdict) => `${number(tally.of(verdict))} ${verdict}`);
  return parts.join(", ") + (tally.weak ? ` (${number(tally.weak)} of the passes weak)` : "");
}

function bar(tally) {
  const piece = (verdict) => h(`i.${VERDICTS[verdict].tone}`, { style: `flex-grow:${tally.of(verdict)}` });
  return h("span.bar", { "aria-hidden": "true" }, tally.verdicts.map(piece));
}

// A heading that starts with "#" is that of a column of numbers.
function table(headings, rows) {
  const kind = (column) => (headings[column].startsWith("#") ? ".numeric" : "");
  const labels = headings.map((text) => text.replace(/^#/, ""));
  const head = labels.map((text, column) => h(`th${kind(column)}`, { scope: "col" }, text));
  const body = rows.map((row) =>
    h(
      "tr",
      null,
      row.map((cell, column) => h(`td${kind(column)}`, { "data-label": labels[column] }, cell)),
    ),
  );
  return h(
    "div.card.scroll",
    null,
    h("table.records", null, h("thead", null, h("tr", null, head)), h("tbody", null, body)),
  );
}

function facts(rows) {
  const pairs = rows
    .filter(([, value]) => value)
    .map(([name, value]) => [h("dt", null, name), h("dd", null, value)]);
  return h("dl.facts", null, pairs);
}

function codeBlock(title, text, kind) {
  const code = h(`pre.${kind}`, { tabindex: kind !== "command" && "0" }, text);
  async function copy({ target }) {
    try {
      await navigator.clipboard.writeText(text);
      target.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(code); // a page served over plain HTTP has no clipboard
      target.textContent = "Selected";
    }
    setTimeout(() => (target.textContent = "Copy"), 1500);
  }
  const button = h("button", { type: "button", click: copy, "aria-label": `Copy: ${title}` }, "Copy");
  return h("figure.code", null, h("figcaption", null, title, button), code);
}

const rerunBlock = (title, item, row) =>
  row.group.before && codeBlock(title, rerunCommand(item, row), "command");

// Long lists are built on request, which keeps the page quick.
function firstFew(key, items, few, render, noun) {
  const limit = unfolded.get(key) ? items.length : few;
  const list = h("div.stack", null, items.slice(0, limit).map(render));
  function showAll({ target }) {
    unfolded.set(key, true);
    const rest = items.slice(limit).map((item, position) => render(item, limit + position));
    target.replaceWith(...rest);
    rest[0].querySelector("summary, a")?.focus();
  }
  if (items.length > limit)
    list.append(
      h("button.more", { type: "button", click: showAll }, `Show all ${plural(items.length, noun)}`),
    );
  return list;
}

function errorMap({ map, worst, wrong, total }) {
  const [height, width] = [map.rows.length, map.rows[0].length];
  const columns = map.shape.at(-1) ?? 1;
  const lines = map.shape.slice(0, -1).reduce((a, b) => a * b, 1);
  const [across, down] = [Math.min(22, 288 / width), Math.min(22, Math.max(4, 132 / height))];
  const [left, top] = [lines > 1 ? 10 + 6.5 * String(lines - 1).length : 2, 16];
  const gap = Math.min(across, down) > 6 ? 1.5 : 0.5;
  const cells = map.rows.flatMap((row, y) =>
    [...row].map((digit, x) => {
      const box = { x: left + x * across, y: top + y * down, width: across - gap, height: down - gap };
      return svg("rect", {
        ...box,
        class: +digit ? "wrong" : "right",
        opacity: +digit ? 0.73 + digit * 0.03 : 1,
      });
    }),
  );
  const [right, bottom] = [left + width * across, top + height * down];
  const label = (x, y, anchor, text) => svg("text", { x, y, "text-anchor": anchor }, String(text));
  const labels = [
    columns > 1 && [label(left, 11, "start", 0), label(right - gap, 11, "end", columns - 1)],
    lines > 1 && [label(left - 5, top + 9, "end", 0), label(left - 5, bottom - 3, "end", lines - 1)],
  ];
  const where = worst ? `; the worst is at [${worst.index.join(", ")}]` : "";
  const summary = `${number(wrong)} of ${plural(total, "element")} wrong${where}`;
  const size = { width: right + 2, height: bottom + 2, viewBox: `0 0 ${right + 2} ${bottom + 2}` };
  const folded = map.shape.length > 2 ? ", leading axes folded" : "";
  return h(
    "figure.map",
    null,
    svg("svg", { ...size, role: "img", "aria-label": summary }, cells, labels),
    h("figcaption", null, `Output [${map.shape.join(", ")}]${folded}. Solid cells hold wrong elements.`),
  );
}

const worstElement = ({ output, worst }) =>
  (output || "values") + (worst.index.length ? `[${worst.index.join(", ")}]` : "");

const rangesText = (ranges) =>
  ranges.map(([low, high]) => (low === high ? low : `${low} to ${high}`)).join(", ");

const sourceLine = ({ file, line, text }) => [muted(`${file}:${line}`), h("pre.source", null, text)];

// The steps of the formula by which a backend's kernel for this operator is judged, if it has one.
function formulaSteps(backend, op) {
  const { kernels = [] } = run.backends.find(({ name }) => name === backend);
  const formulas = kernels.filter((kernel) => kernel.op === op && kernel.steps);
  return distinct(formulas.map(({ steps }) => steps.join("\n"))).map((text) =>
    codeBlock(`The formula of ${op}`, text, "steps"),
  );
}

// Why one result failed: the numbers, beside a picture of where the errors lie.
function explanation(answer, title, leading) {
  const { failure } = answer;
  const worst = failure?.worst;
  const code = (text, kind = "") => text && h(`code${kind}`, null, text);
  const rows = [
    ...leading,
    ["Run", answer.source],
    ["Problem", failure?.message && h("span.message", null, failure.message)],
    ["Cause", failure?.cause !== title && failure?.cause],
    ["Config", failure?.configuration],
    ["Source", failure?.source && sourceLine(failure.source)],
    ["Steps", failure?.steps && h("pre.source", null, failure.steps.join("\n"))],
    ["Input", code(failure?.input)],
    ["Range", code(rangesText(failure?.ranges ?? []))],
  ];
  const numbers = [
    ["Worst", worst && code(worstElement(failure))],
    ["Got", code(worst?.got ?? answer.got, failure ? ".got" : "")],
    ["Exact", code(worst?.exact ?? answer.exact)],
    ["Interval", worst && code(`[${worst.low}, ${worst.high}]`)],
    ["Error", worst?.ulps != null && `${ulps(worst.ulps)} ulps`],
    ["Wrong", failure?.total && `${number(failure.wrong ?? 0)} of ${plural(failure.total, "element")}`],
  ];
  const picture = failure?.map?.rows.length && failure.total > 1 && errorMap(failure);
  return h("div.explanation", null, facts(rows), h("div.beside", null, facts(numbers), picture));
}

const faultFacts = ({ fault }) =>
  fault
    ? [
        ["Entry", h("code", null, fault.id)],
        ["Why", fault.why],
      ]
    : [];
