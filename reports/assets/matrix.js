// Operators by backend, in their families.

const FEW_OPS = 5; // these need no families
const MANY_OPS = 40; // with more, a family starts folded

function matrixCell(matches, filters, label) {
  if (!matches) return h("td", null, h("span.cell.blank", { title: `${label}: not run` }));
  const tally = new Tally(matches);
  const [worst] = tally.verdicts;
  const count = isFailing(worst) ? tally.failing : tally.of(worst);
  const title = `${label}: ${describe(tally)}`;
  const attributes = {
    href: casesAddress({ ...filters, verdict: within(isFailing(worst) ? "failing" : worst) }),
    title,
    "aria-label": title,
    tabindex: "-1",
  };
  const text = h("span", null, mark(worst), worst !== "unsupported" && number(count));
  return h("td", null, h(`a.cell.${VERDICTS[worst].tone}`, attributes, text, tally.judged && bar(tally)));
}

// Arrow keys move within the matrix, which is therefore a single stop for Tab.
function moveInMatrix(event) {
  const step = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
  const cell = event.target.closest("td, th");
  if (!step || !cell || event.altKey || event.metaKey) return;
  event.preventDefault();
  const { rows } = cell.closest("table");
  let [y, x] = [cell.parentElement.rowIndex, cell.cellIndex];
  for (let next; (next = rows[(y += step[0])]?.cells[(x += step[1])]);) {
    const target = next.querySelector("a, button");
    if (target) return target.focus();
  }
}

// A button that adds its name to a list in the address, or takes it out.
function toggler(list, name, open, ...children) {
  const names = new Set((view[list] ?? "").split(" ").filter(Boolean));
  const listed = names.delete(name);
  const click = () => show({ [list]: [...names, ...(listed ? [] : [name])].join(" ") }, true);
  const id = `${list === "open" ? "op" : list}-${name}`;
  const attributes = { id, type: "button", "aria-expanded": String(open !== listed), tabindex: "-1", click };
  return [h("button", attributes, name, children), open !== listed];
}

function matrixRows(matches, backends) {
  function row(kind, heading, own, filters, label) {
    const split = splitBy(own, "backend");
    const cell = ({ name }) =>
      matrixCell(split.get(name), { ...filters, backend: name }, `${label} on ${name}`);
    return h(`tr.${kind}`, null, h("th", { scope: "row" }, heading), backends.map(cell));
  }
  const byOp = splitBy(matches, "op");
  function opRows(op) {
    const [button, open] = toggler("open", op, false, formulaNote(op, backends));
    const byDtype = splitBy(open ? byOp.get(op) : [], "dtype");
    const dtypeRow = (dtype) => row("dtype", dtype, byDtype.get(dtype), { op, dtype }, `${op} in ${dtype}`);
    return [
      row("op", button, byOp.get(op), { op }, op),
      dtypeNames.filter((dtype) => byDtype.has(dtype)).map(dtypeRow),
    ];
  }
  const shown = byFamily(opNames.filter((op) => byOp.has(op)));
  if (shown.length === 1 || byOp.size <= FEW_OPS) return shown.flatMap(([, ops]) => ops.map(opRows));
  // A folded family still shows its operators with new failures.
  return shown.map(([family, ops]) => {
    const [button, open] = toggler("fold", family, byOp.size <= MANY_OPS, " ", muted(number(ops.length)));
    const own = ops.flatMap((op) => byOp.get(op));
    return [
      row("family", button, own, { family }, family),
      ops.filter((op) => open || new Tally(byOp.get(op)).failing).map(opRows),
    ];
  });
}

function matrix(matches) {
  const byBackend = splitBy(matches, "backend");
  const backends = run.backends.filter((backend) => byBackend.has(backend.name));
  const rows = matrixRows(matches, backends);
  const heading = ({ name, library, version, device }) =>
    h(
      "th",
      { scope: "col", title: [library, version, device].filter(Boolean).join(" ") },
      name,
      !name.includes(version) && h("small", null, version),
    );
  function becomeTabStop({ target }) {
    grid.querySelector("[tabindex='0']").tabIndex = -1;
    target.tabIndex = 0;
  }
  const grid = h(
    "table.matrix",
    { keydown: moveInMatrix, focusin: becomeTabStop },
    h("thead", null, h("tr", null, h("td"), backends.map(heading))),
    h("tbody", null, rows),
  );
  grid.querySelector("button").tabIndex = 0;
  const legend = new Tally(matches).verdicts.map((verdict) =>
    h("span", { title: VERDICTS[verdict].means }, mark(verdict), verdict),
  );
  return h(
    "section.grid",
    null,
    h("h2", null, "Operators by backend"),
    h("div.card.scroll", null, grid),
    h(
      "p.legend",
      null,
      legend,
      h("span", null, "A cell counts and opens its worst verdict. An operator opens by dtype."),
    ),
  );
}

// A formula may share its name, and so its row, with a bundled operator.
function formulaNote(op, backends) {
  const hasFormula = ({ kernels }) => kernels?.some((kernel) => kernel.formula && kernel.op === op);
  const names = backends.filter(hasFormula).map(({ name }) => name);
  const text = names.length === backends.length ? " formula" : ` formula on ${names.join(", ")}`;
  return names.length > 0 && h("small.muted", { title: "Its intervals are estimates, not proofs" }, text);
}
