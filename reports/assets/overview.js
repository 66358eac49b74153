// The first page: the outcome, the findings and the matrix.

function outcome(tally) {
  const verdict = run.succeeded ? "pass" : "fail";
  const chip = (wanted, content) => casesLink({ verdict: wanted }, content);
  const scope = [
    plural(caseById.size, "case"),
    plural(opNames.length, "operator"),
    plural(backendNames.length, "backend"),
  ];
  const { started, depth, judged_as } = run.header;
  const about = [
    ...scope,
    depth && `depth ${depth}`,
    judged_as && `judged as ${judged_as}`,
    started.slice(0, 16).replace("T", " "),
  ];
  return h(
    "section.outcome",
    null,
    h(
      "div",
      null,
      h("h1", null, mark(verdict), run.headline),
      h("p.muted", null, about.filter(Boolean).join(" · ")),
    ),
    h(
      "div.totals",
      null,
      bar(tally),
      h(
        "p.chips",
        null,
        isFiltered() && muted("Filtered:"),
        tally.verdicts.map((name) => chip(name, badge(name, `${number(tally.of(name))} ${name}`))),
        tally.weak && chip("weak", h("span.badge.none", null, `${number(tally.weak)} weak`)),
      ),
    ),
  );
}

function findingCard(finding, tally, open) {
  const dtypes = dtypeNames.filter((dtype) => tally.dtypes.has(dtype));
  const traits = [...finding.traits];
  if (!finding.traitsNameDtypes) {
    traits.unshift(dtypes.length > 4 ? plural(dtypes.length, "dtype") : dtypes.join(", "));
  }
  const answer = readAnswer(finding.answer);
  const only = { finding: finding.number };
  const smallest = casesLink({ ...only, case: finding.case }, h("span.name", null, finding.case));
  const leading = [
    ...faultFacts(finding),
    ["Smallest", smallest],
    ["Call", finding.call && h("code", null, finding.call)],
  ];
  return h(
    `details.card.finding.${VERDICTS[tally.verdicts[0]].tone}`,
    { open },
    h(
      "summary",
      null,
      mark(tally.verdicts[0]),
      h(
        "span.what",
        null,
        h(
          "span.title",
          null,
          h("b", null, finding.ops.join(", ")),
          " on ",
          h("b", null, finding.backend),
          `: ${finding.title}`,
        ),
        muted(traits.filter(Boolean).join(" · ")),
      ),
      h("span.count", null, plural(tally.total, "case")),
    ),
    h(
      "div.body",
      null,
      explanation(answer, finding.title, leading),
      codeBlock("Rerun", finding.rerun, "command"),
      h(
        "p.onward",
        null,
        casesLink({ ...only, case: finding.case }, answer.script ? "This case and its script →" : "This case →"),
        tally.total > 1 && casesLink(only, `All ${plural(tally.total, "case")} →`),
      ),
    ),
  );
}

function findingList(title, status, matches) {
  const byFinding = splitBy(matches, "finding");
  const shown = run.findings.filter((finding) => finding.status === status && byFinding.has(finding));
  const card = (finding, position) =>
    findingCard(finding, new Tally(byFinding.get(finding)), status === "new" && !position);
  return (
    shown.length && section([title, " ", muted(number(shown.length))], firstFew(shown, 6, card, "finding"))
  );
}

function matrixCell(matches, filters, label) {
  if (!matches) return h("td", null, h("span.cell.blank", { title: `${label}: not run` }));
  const tally = new Tally(matches);
  const [worst] = tally.verdicts;
  const count = isFailing(worst) ? tally.failing : tally.of(worst);
  const title = `${label}: ${describe(tally)}`;
  const attributes = {
    href: address({ view: "cases", ...filters }),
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

function matrix(matches) {
  const byBackend = splitBy(matches, "backend");
  const backends = run.backends.filter((backend) => byBackend.has(backend.name));
  const opened = new Set((view.open ?? "").split(" ").filter(Boolean));
  const cells = (own, filters, label) => {
    const split = splitBy(own, "backend");
    return backends.map(({ name }) =>
      matrixCell(split.get(name), { ...filters, backend: name }, `${label} on ${name}`),
    );
  };
  const byOp = splitBy(matches, "op");
  const rows = opNames
    .filter((op) => byOp.has(op))
    .map((op) => {
      const open = opened.has(op);
      const toggle = () => {
        opened[open ? "delete" : "add"](op);
        show({ open: [...opened].join(" ") });
      };
      const button = h(
        "button",
        { id: `op-${op}`, type: "button", "aria-expanded": String(open), tabindex: "-1", click: toggle },
        op,
        formulaNote(op, backends),
      );
      const byDtype = splitBy(byOp.get(op), "dtype");
      const dtypeRow = (dtype) =>
        h(
          "tr.dtype",
          null,
          h("th", { scope: "row" }, dtype),
          cells(byDtype.get(dtype), { op, dtype }, `${op} in ${dtype}`),
        );
      return [
        h("tr", null, h("th", { scope: "row" }, button), cells(byOp.get(op), { op }, op)),
        open && dtypeNames.filter((dtype) => byDtype.has(dtype)).map(dtypeRow),
      ];
    });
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
  const devices = [
    ...Map.groupBy(
      backends.filter(({ device }) => device),
      ({ device }) => device,
    ),
  ].map(([device, own]) => h("span", null, `On ${device}: ${own.map(({ name }) => name).join(", ")}.`));
  return h(
    "section.grid",
    null,
    h("h2", null, "Operators by backend"),
    h("div.card.scroll", null, grid),
    h(
      "p.legend",
      null,
      legend,
      h("span", null, "A cell counts its worst verdict. An operator opens by dtype."),
    ),
    h("p.legend", null, devices),
  );
}

// A formula may share its name, and so its row, with a bundled operator.
function formulaNote(op, backends) {
  const hasFormula = ({ kernels }) => kernels?.some((kernel) => kernel.formula && kernel.op === op);
  const names = backends.filter(hasFormula).map(({ name }) => name);
  const text = names.length === backends.length ? " formula" : ` formula on ${names.join(", ")}`;
  return names.length > 0 && h("small.muted", { title: "Its intervals are estimates, not proofs" }, text);
}

const noMatch = () =>
  empty(
    isFiltered()
      ? ["No result matches these filters. ", link(NO_FILTERS, "Clear them")]
      : "This run holds no results.",
  );

function overviewPage() {
  const matches = matchingGroups();
  const top = outcome(new Tally(matches));
  if (!matches.length) return [top, noMatch()];
  const urgent = [
    findingList("Findings", "new", matches),
    findingList("Listed as known, but passing", "fixed", matches),
  ];
  const known = findingList("Known faults", "known", matches);
  const lists = [...urgent, known].filter(Boolean);
  // With many backends the matrix needs the full width, and then only new findings come before it.
  if (splitBy(matches, "backend").size > 6) return [top, urgent, matrix(matches), known];
  return [top, h("div.columns", null, lists.length && h("div.lists", null, lists), matrix(matches))];
}
