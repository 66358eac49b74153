// Error against reduction length, a panel for each backend. Errors are levels: see payload.py.

const [STEPS, LOWEST, HIGHEST] = run.levels;
const levelOf = (value) => 1 + (Math.log2(value) - LOWEST) * STEPS;
const valueOf = (level) => (level ? 2 ** ((level - 1) / STEPS + LOWEST) : 0);
const isProfiled = new Set(profiledOps); // these are plotted against their input
const PLOT = { width: 440, height: 270, left: 58, right: 426, top: 14, floor: 212, zero: 228 };

// A failure that lies in a NaN, a gradient or a dtype has no error beyond its bound to show.
function isPlottable(item, { group, error, bound }) {
  const shows = isCorrect(group.verdict) ? error >= 0 : error > 0 && error >= bound;
  return shows && item.length > 0 && /float|complex/.test(group.dtype) && !isProfiled.has(group.op);
}

// For each octave of length, the pass and the failure with the largest error; the rest form a cloud.
// A weak pass stays in the cloud, since its bound is as large as its value.
function gatherPanel(points) {
  const panel = { passes: new Map(), failures: new Map(), cloud: new Map() };
  for (const point of points) {
    const { item, row } = point;
    const octave = Math.log2(item.length);
    const chosen = isCorrect(row.group.verdict) ? panel.passes : panel.failures;
    const rival = chosen.get(Math.round(octave))?.row;
    const larger = !rival || (row.error - rival.error || rival.bound - row.bound) > 0;
    if (larger && !row.group.weak) chosen.set(Math.round(octave), point);
    if (chosen === panel.passes) panel.cloud.set(Math.round(octave * 3) * 1000 + (row.error >> 1), point);
  }
  const byLength = (map) => [...map.values()].sort((a, b) => a.item.length - b.item.length); // for Tab
  return {
    passes: byLength(panel.passes),
    failures: byLength(panel.failures),
    cloud: [...panel.cloud.values()],
  };
}

function axes(x, y, octaves, decades) {
  const { left, right, zero } = PLOT;
  const rule = (level, text) => [
    svg("line", { class: "rule", x1: left, x2: right, y1: y(level), y2: y(level) }),
    svg("text", { x: left - 8, y: y(level) + 4, "text-anchor": "end" }, text),
  ];
  const marks = [rule(0, "0")];
  for (let power = -2; power <= decades; power++) {
    const text = (power === decades ? "≥" : "") + (power > 3 ? `1e${power}` : 10 ** power);
    if (decades <= 6 || (decades - power) % 2 === 0) marks.push(rule(levelOf(10 ** power), text));
  }
  for (let octave = 0; octave <= octaves; octave += Math.ceil(octaves / 6)) {
    marks.push(
      svg(
        "text",
        { x: x(2 ** octave), y: zero + 19, "text-anchor": "middle" },
        `${2 ** (octave % 10)}${["", "K", "M", "G"][Math.floor(octave / 10)]}`,
      ),
    );
  }
  return [marks, axisTitles("reduction length")];
}

function axisTitles(across) {
  const { left, right, top, zero, height } = PLOT;
  const upright = `translate(10 ${(top + zero) / 2}) rotate(-90)`;
  return [
    svg("text", { x: (left + right) / 2, y: height - 5, "text-anchor": "middle" }, across),
    svg("text", { transform: upright, "text-anchor": "middle" }, "error in ulps"),
  ];
}

function plotPanel(backend, { passes, failures, cloud }, octaves, decades) {
  const { width, height, left, right, top, floor, zero } = PLOT;
  const ceiling = levelOf(10 ** decades);
  const x = (length) => left + 8 + (Math.log2(length) / octaves) * (right - left - 16);
  const y = (level) => (level <= 0 ? zero : floor - (Math.min(level, ceiling) / ceiling) * (floor - top));
  const rough = (level) =>
    valueOf(level) >= 2 ** HIGHEST ? "over 1e12" : `about ${ulps(Number(valueOf(level).toPrecision(2)))}`;
  const radius = Math.min(5, (x(2) - x(1)) / 4);
  function marker({ item, row }) {
    const { verdict } = row.group;
    // Each octave has a place for its pass and one for its failure, so that no mark covers another.
    const octave = Math.round(Math.log2(item.length));
    const [cx, cy] = [x(2 ** octave) + (isCorrect(verdict) ? -radius : radius), y(row.error)];
    const allowed = row.bound >= 0 ? `, allowed ${rough(row.bound)}` : "";
    const label = `${verdict} at length ${number(item.length)}: error ${rough(row.error)} ulps${allowed}\n${item.id}`;
    const stem = svg("path", { class: "stem", d: `M${cx} ${cy}V${y(row.bound)}` });
    const bound = svg("path", { class: "bound", d: `M${cx - radius} ${y(row.bound)}h${2 * radius}` });
    const shape = isFailing(verdict) ? "m-4 -4l8 8m0 -8l-8 8" : "m0 -4l4 4l-4 4l-4 -4z";
    return svg(
      "a",
      { href: leadingTo({ case: item.id, backend }), class: VERDICTS[verdict].tone, "aria-label": label },
      svg("title", null, label),
      row.bound >= 0 && [stem, bound],
      isCorrect(verdict)
        ? svg("circle", { class: "dot", cx, cy, r: 3.5 })
        : svg("path", { class: "cross", d: `M${cx} ${cy}${shape}` }),
      svg("rect", { class: "target", x: cx - radius, y: cy - 6, width: 2 * radius, height: 12 }),
    );
  }
  const picture = svg(
    "svg",
    {
      viewBox: `0 0 ${width} ${height}`,
      role: "group",
      "aria-label": `Error against reduction length on ${backend}`,
    },
    axes(x, y, octaves, decades),
    cloud.map(({ item, row }) =>
      svg("circle", { class: "cloud", cx: x(item.length), cy: y(row.error), r: 1.6 }),
    ),
    [...passes, ...failures].map(marker),
  );
  return h("figure.card.plot", null, h("figcaption", null, h("b", null, backend)), picture);
}

// Where the filters leave the choice open: what has failures, or else the most results.
function mostTelling(points, key) {
  const scores = new Map();
  for (const {
    row: { group },
  } of points)
    scores.set(group[key], (scores.get(group[key]) ?? 0) + (isFailing(group.verdict) ? 1e6 : 1));
  return [...scores.keys()].reduce((best, name) => (scores.get(name) > scores.get(best) ? name : best));
}

function accuracyPage() {
  let points = [];
  eachMatch((item, row) => isPlottable(item, row) && points.push({ item, row }), {
    ...view,
    op: "",
    dtype: "",
  });
  const title = h("h1", null, "Error against reduction length");
  const pickers = [];
  for (const [key, names] of [
    ["op", opNames],
    ["dtype", dtypeNames],
  ]) {
    if (!points.length) break;
    const present = new Set(points.map(({ row }) => row.group[key]));
    const chosen = view[key] || mostTelling(points, key);
    const offered = names.filter((name) => present.has(name));
    const long = offered.length > MANY_OPS / 2;
    pickers.push(long ? h("p", null, choice(key, null, offered, chosen)) : picker(key, offered, chosen));
    points = points.filter(({ row }) => row.group[key] === chosen);
  }
  if (!points.length)
    return [title, pickers, empty("No floating-point result with a measured error matches these filters.")];

  const byBackend = Map.groupBy(points, ({ row }) => row.group.backend);
  const panels = backendNames
    .filter((name) => byBackend.has(name))
    .map((name) => [name, gatherPanel(byBackend.get(name))]);
  const marked = panels.flatMap(([, panel]) => [...panel.passes, ...panel.failures]);
  const octaves = Math.ceil(
    Math.log2(points.reduce((longest, { item }) => Math.max(longest, item.length), 16)),
  );
  // Gross failures stay at the top edge, so that they do not flatten the rest.
  const decadesOf = (key) =>
    Math.ceil(Math.log10(Math.max(10, ...marked.map(({ row }) => valueOf(row[key])))));
  const decades = Math.min(
    12,
    Math.max(decadesOf("bound"), Math.min(decadesOf("error"), decadesOf("bound") + 3)),
  );
  const key = (kind, text) => h("span", null, h(`i.key.${kind}`), text);
  const legend = [
    key("error.good", "largest passing error"),
    h("span", null, mark("fail"), "largest failing error"),
    h("span", null, mark("known"), "the same, for a known fault"),
    key("bound", "the bound of that case"),
    key("cloud", "other passes, and weak ones"),
  ];
  return [
    title,
    h(
      "p.muted",
      null,
      "Errors are in units in the last place of the exact value, so they are large where terms cancel. Each mark opens its case.",
    ),
    pickers,
    h("p.legend", null, legend),
    h(
      "div.plots",
      null,
      panels.map(([name, panel]) => plotPanel(name, panel, octaves, decades)),
    ),
  ];
}
