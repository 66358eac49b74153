// What changes from one backend to another: between two versions, or on a port.

// Each kind with its title, and the end whose results are listed. `run.changes` has the rule of `opconform diff`.
const CHANGES = new Map([
  ["regression", ["Regressions", "to"]],
  ["lost", ["Lost coverage", "to"]],
  ["dropped", ["No longer run", "from"]],
  ["changed", ["Still failing, under another verdict", "to"]],
  ["fix", ["Fixes", "from"]],
  ["obstacle", ["Obstacles", "to"]],
]);

function verdictOn(item, backend) {
  const ranks = item.rows.filter(({ group }) => group.backend === backend).map(({ group }) => group.rank);
  return SEVERITY[Math.min(...ranks)] ?? "not run";
}

function hasChange(item, { change, from, to }) {
  const [was, now] = [verdictOn(item, from), verdictOn(item, to)];
  if (change === "obstacle") return isCorrect(was) && !isCorrect(now);
  const kind = run.changes[was][now];
  return change === (kind === "lost" && now === "not run" ? "dropped" : kind);
}

const changeText = ({ change, from, to }) => `${CHANGES.get(change)?.[0] ?? "Changes"} from ${from} to ${to}`;

// The cases with this change, by their cause. Each row is counted with the filters that its link sets.
function changeList(title, change, { from, to }, isOptional = false) {
  const filters = { ...NO_FILTERS, change, from, to, backend: { from, to }[CHANGES.get(change)[1]] };
  const matches = matchingGroups(filters);
  if (!matches.length) return !isOptional && section(title, empty("No case in this run."));
  const causes = Map.groupBy(matches, ([{ finding, verdict, reason }]) => finding ?? `${verdict} ${reason}`);
  const rows = [...causes.values()]
    .map((own) => [own[0][0], new Tally(own)])
    .sort(([a, first], [b, second]) => a.rank - b.rank || second.total - first.total)
    .map(([{ verdict, finding, reason }, tally]) => [
      tally.verdicts.map((own) => badge(own)),
      casesLink(
        { ...filters, ...(finding ? { finding: finding.number } : { verdict, reason }) },
        finding?.title ?? (reason || "passed"),
      ),
      someOf([...tally.ops].sort()),
      number(tally.total),
    ]);
  const verdict = filters.backend === to ? "Verdict" : "Was";
  const heading = [title, " ", muted(number(new Tally(matches).total))];
  return section(heading, table([verdict, "Why", "Operators", "#Cases"], rows));
}

const regressions = ([from, to]) =>
  changeList(changeText({ change: "regression", from, to }), "regression", { from, to });

function changesPage() {
  const others =
    (change) =>
    ([from, to]) =>
      changeList(changeText({ change, from, to }), change, { from, to }, true);
  return [
    h("h1", null, "Changes"),
    run.successions.map(regressions),
    ["lost", "dropped", "changed", "fix"].map((change) => run.successions.map(others(change))),
  ];
}
