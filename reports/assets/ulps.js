// Elementwise operators: the error against the input, and each backend's largest. Bins: see results.py.

const EDGES = run.inputEdges; // as exponents of 2
const MOST_ULPS = 64; // a larger error reaches the top edge, so that it does not flatten the rest

const binOf = (value) => Math.sign(value) * EDGES.filter((edge) => 2 ** edge <= Math.abs(value)).length;
const parseValue = (text) => Number(text.replace("inf", "Infinity"));

function powerText(sign, exponent) {
  const raised = [...String(exponent)].map((digit) => "⁰¹²³⁴⁵⁶⁷⁸⁹"[digit] ?? "⁻").join("");
  return (sign < 0 ? "−" : "") + (exponent >= -2 && exponent <= 10 ? 2 ** exponent : `2${raised}`);
}

function binText({ bin, error }) {
  const ends = [EDGES[Math.abs(bin) - 1], EDGES[Math.abs(bin)] ?? 1024].map((edge) => powerText(bin, edge));
  return `${ulps(error)} ulps at ${bin ? `inputs from ${ends.join(" to ")}` : "zero"}`;
}

// Labels at the edges of bins, the most telling first, wherever there is room for one.
function inputLabels(bins, x, step) {
  const wanted = [0, 10, -12, -10, 32, -32, 16, -16].map((exponent) => EDGES.indexOf(exponent) + 1);
  const placed = [];
  for (const bin of [0, ...wanted.flatMap((one) => [one, -one]), bins[0], bins.at(-1)]) {
    const at = x(bin) + step * (bin > 0 ? 0 : bin < 0 ? 1 : 0.5);
    if (bins.includes(bin) && placed.every(([other]) => Math.abs(other - at) > 36))
      placed.push([at, bin ? powerText(bin, EDGES[Math.abs(bin) - 1]) : "0"]);
  }
  return placed.map(([at, text]) => [
    svg("line", { class: "rule", x1: at, x2: at, y1: PLOT.top, y2: PLOT.zero + 5 }),
    svg("text", { x: at, y: PLOT.zero + 19, "text-anchor": "middle" }, text),
  ]);
}

// `bins` and `ceiling` are those of all the panels, so that backends can be compared by eye.
function inputPanel(profile, worst, bins, ceiling) {
  const { width, height, left, right, top, zero } = PLOT;
  const { backend } = profile;
  const step = (right - left) / (bins.length || 1);
  const x = (bin) => left + step * bins.filter((other) => other < bin).length;
  const rise = (error) => Math.log1p(2 * Math.min(error, ceiling));
  const y = (error) => zero - (rise(error) / rise(ceiling)) * (zero - top);
  const rules = [0, 0.5, 1, 2, 4, 16, MOST_ULPS].filter((error) => error <= ceiling);
  const rule = (error) => [
    svg("line", { class: "rule", x1: left, x2: right, y1: y(error), y2: y(error) }),
    svg(
      "text",
      { x: left - 8, y: y(error) + 4, "text-anchor": "end" },
      `${error === MOST_ULPS ? "≥" : ""}${error}`,
    ),
  ];
  const box = (from, to, upper) => ({ x: from, width: to - from, y: upper, height: zero + 1 - upper });
  function band(verdict, range) {
    const [low, high] = range.map(parseValue).map(binOf);
    if (Number.isNaN(low + high)) return null;
    const from = Math.min(x(low), right - 2);
    const place = box(from, Math.max(x(high + 1), from + 2), top);
    return svg("rect", { class: `band ${VERDICTS[verdict].tone}`, ...place });
  }
  function column(one) {
    const href = leadingTo({ ...NO_FILTERS, case: one.id, backend, bin: one.bin });
    return svg(
      "a",
      { href, tabindex: "-1", "aria-label": binText(one) },
      svg("title", null, `${binText(one)}\n${one.id}`),
      svg("rect", { class: "column", ...box(x(one.bin), x(one.bin) + 0.8 * step, y(one.error)) }),
      svg("rect", { class: "target", ...box(x(one.bin), x(one.bin) + step, top) }),
    );
  }
  const wrong = ["fail", "known"].filter((verdict) => profile[verdict].length);
  const picture = svg(
    "svg",
    {
      viewBox: `0 0 ${width} ${height}`,
      role: "group",
      "aria-label": `Error against the input on ${backend}`,
    },
    rules.map(rule),
    inputLabels(bins, x, step),
    axisTitles(profile.dtype.startsWith("complex") ? "modulus of the input" : "input"),
    profile.bins.map(column),
    wrong.map((verdict) => profile[verdict].map((range) => band(verdict, range))),
  );
  const most = worst.error >= 0 && ` at most ${ulps(worst.error)} ulps${worst.at && `, at ${worst.at}`}`;
  const where = (verdict) =>
    h(`p.wrong.${VERDICTS[verdict].tone}`, null, mark(verdict), ` Wrong at ${rangesText(profile[verdict])}`);
  const caption = h("figcaption", null, h("b", null, backend), muted(most));
  return h("figure.card.plot", null, caption, picture, wrong.map(where));
}

// A figure opens the case that has it. A mark tells of failures, which may have no finite error.
function errorCell(one, troubles) {
  if (!one) return h("td");
  const { op, dtype, backend, error, id, at } = one;
  const tally = new Tally(troubles.get(`${op} ${dtype} ${backend}`));
  const [worst] = tally.verdicts;
  const filters = { ...NO_FILTERS, op, dtype, backend, verdict: tally.failing ? "failing" : worst };
  const label = describe(tally);
  return h(
    "td.numeric",
    null,
    worst && h("a", { href: casesAddress(filters), title: label, "aria-label": label }, mark(worst), " "),
    error >= 0 && h("a", { href: leadingTo({ ...NO_FILTERS, case: id, backend }), title: at }, ulps(error)),
  );
}

// A row for each op or dtype of `entries`, whichever `key` names, and a column for each backend.
function errorTable(entries, key, sections, chosen, troubles) {
  const backends = backendNames.filter((name) => entries.some(({ backend }) => backend === name));
  const byName = Map.groupBy(entries, (one) => one[key]);
  function row(name) {
    const heading = h(
      "a",
      { href: leadingTo({ ...chosen, [key]: name }), "aria-current": name === chosen[key] },
      name,
    );
    const cell = (backend) =>
      errorCell(
        byName.get(name).find((one) => one.backend === backend),
        troubles,
      );
    return h("tr", null, h("th", { scope: "row" }, heading), backends.map(cell));
  }
  const rows = ([title, names]) => [
    sections.length > 1 && h("tr.family", null, h("th", { colspan: backends.length + 1 }, title)),
    names.map(row),
  ];
  const head = h(
    "tr",
    null,
    h("td"),
    backends.map((name) => h("th.numeric", { scope: "col" }, name)),
  );
  return h(
    "div.card.scroll",
    null,
    h("table.errors", null, h("thead", null, head), h("tbody", null, sections.map(rows))),
  );
}

async function ulpsPage() {
  const troubled = matchingGroups({}).filter(([{ verdict }]) => isFailing(verdict) || verdict === "known");
  const troubles = Map.groupBy(troubled, ([{ op, dtype, backend }]) => `${op} ${dtype} ${backend}`);
  // Where the address leaves the choice open: what has new failures, then float32, then the largest error.
  const weight = ({ op, dtype, backend, error }) =>
    4 * Boolean(new Tally(troubles.get(`${op} ${dtype} ${backend}`)).failing) +
    2 * (dtype === "float32") +
    Math.atan(error) / 2;
  const narrowed = (entries, key) => {
    const own = entries.filter((one) => one[key] === view[key]);
    return own.length ? own : entries;
  };
  const { op, dtype } = narrowed(narrowed(largest, "op"), "dtype").reduce((a, b) =>
    weight(b) > weight(a) ? b : a,
  );

  const [ofOp, ofDtype] = [
    largest.filter((one) => one.op === op),
    largest.filter((one) => one.dtype === dtype),
  ];
  const dtypes = dtypeNames.filter((name) => ofOp.some((one) => one.dtype === name));
  const profiles = (await profilesOf(op)).filter((one) => one.dtype === dtype);
  profiles.sort((a, b) => backendNames.indexOf(a.backend) - backendNames.indexOf(b.backend));
  const marks = profiles.flatMap((one) => one.bins);
  const bins = distinct(marks.map(({ bin }) => bin)).sort((a, b) => a - b);
  const ceiling = [2, 4, 16].find((top) => marks.every(({ error }) => error <= top)) ?? MOST_ULPS;
  const worst = ({ backend }) => ofOp.find((one) => one.dtype === dtype && one.backend === backend);
  const families = byFamily(distinct(ofDtype.map((one) => one.op)));
  return [
    h("h1", null, `Error of ${op} against its input`),
    h(
      "p.muted",
      null,
      "A column is the largest error among the inputs of its range, and opens the case that has it. A correctly rounded result errs by at most 0.5 ulps. Wrong answers lie in the shaded ranges.",
    ),
    h("div.chips.choices", null, choice("op", null, profiledOps, op), picker("dtype", dtypes, dtype)),
    h(
      "div.plots",
      null,
      profiles.map((profile) => inputPanel(profile, worst(profile), bins, ceiling)),
    ),
    section(
      `Largest errors of ${op}, in ulps`,
      errorTable(ofOp, "dtype", [["", dtypes]], { op, dtype }, troubles),
    ),
    section(
      `Largest errors in ${dtype}, in ulps`,
      errorTable(ofDtype, "op", families, { op, dtype }, troubles),
    ),
  ];
}
