// The first page: the outcome, the findings and the matrix.

function devices(judged) {
  const about = ({ name, version = "" }) =>
    [name, !name.includes(version) && version, !judged.has(name) && "(nothing judged)"]
      .filter(Boolean)
      .join(" ");
  const line = ([device, own]) =>
    h("span", null, device && h("b", null, `On ${device}: `), own.map(about).join(", "));
  return h("p.devices", null, [...Map.groupBy(run.backends, ({ device }) => device ?? "")].map(line));
}

function outcome(tally) {
  const verdict = run.succeeded ? "pass" : "fail";
  const label = (name) => (name === "unsupported" ? "unsupported, not judged" : name);
  const chip = (wanted, content) => casesLink({ verdict: within(wanted) }, content);
  const judged = matchingGroups({}).filter(([group]) => group.verdict !== "unsupported");
  const scope = [`${plural(new Tally(judged).ops.size, "operator")} judged`, plural(caseById.size, "case")];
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
      devices(new Set(splitBy(judged, "backend").keys())),
    ),
    h(
      "div.totals",
      null,
      bar(tally),
      h(
        "p.chips",
        null,
        isFiltered() && muted("Filtered:"),
        tally.verdicts.map((name) => chip(name, badge(name, `${number(tally.of(name))} ${label(name)}`))),
        tally.weak && chip("weak", h("span.badge.none", null, `${number(tally.weak)} weak`)),
      ),
    ),
  );
}

const noMatch = () =>
  empty(
    isFiltered()
      ? ["No result matches these filters. ", link(NO_FILTERS, "Clear them")]
      : "This run holds no results.",
  );

function overviewPage() {
  const matches = matchingGroups();
  const top = [outcome(new Tally(matches)), !isFiltered() && run.successions.map(regressions)];
  if (!matches.length) return [top, noMatch()];
  const list = findingLists(matches);
  const urgent = [
    list("Findings", ({ status, needsEdge }) => status === "new" && !needsEdge),
    list("Findings that need an edge", ({ needsEdge }) => needsEdge),
    list("Listed as known, but passing", ({ status }) => status === "fixed"),
  ];
  const known = list("Known faults", ({ status }) => status === "known");
  const lists = [...urgent, known].filter(Boolean);
  // With many backends the matrix needs the full width, and then only new findings come before it.
  if (splitBy(matches, "backend").size > 6) return [top, urgent, matrix(matches), known];
  return [top, h("div.columns", null, lists.length && h("div.lists", null, lists), matrix(matches))];
}
