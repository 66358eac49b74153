// What was not judged, what was judged only weakly, and on which versions and devices.

const none = () => (isFiltered() ? noMatch() : empty("None."));

function backendTable(matches) {
  const byBackend = splitBy(matches, "backend");
  const rows = run.backends
    .filter(({ name }) => byBackend.has(name) || !isFiltered())
    .map(({ name, library, version, device }) => {
      const tally = new Tally(byBackend.get(name));
      const count = (value, verdict) =>
        value ? casesLink({ backend: name, verdict: within(verdict) }, number(value)) : muted("0");
      const judgedOps = new Tally(byBackend.get(name)?.filter(([group]) => group.verdict !== "unsupported"))
        .ops;
      return [
        h("b", null, name),
        [library, version].filter(Boolean).join(" "),
        device,
        h(
          "span",
          { role: "img", title: describe(tally), "aria-label": describe(tally) || "no results" },
          bar(tally),
        ),
        `${judgedOps.size} of ${opNames.length}`,
        number(tally.judged),
        count(tally.weak, "weak"),
        count(tally.of("unsupported"), "unsupported"),
      ];
    });
  return table(
    ["Backend", "Library", "Device", "Verdicts", "#Operators", "#Judged", "#Weak", "#Unsupported"],
    rows,
  );
}

function unsupportedCard(backend, matches) {
  const reasons = [...splitBy(matches, "reason")].map(([reason, own]) => [reason, new Tally(own)]);
  reasons.sort(([, a], [, b]) => b.total - a.total);
  const row = ([reason, tally]) => [
    casesLink({ backend, verdict: "unsupported", reason }, reason),
    muted(someOf([...tally.ops].sort())),
    number(tally.total),
  ];
  const count = `${plural(new Tally(matches).total, "case")}, ${plural(reasons.length, "reason")}`;
  return foldable(
    "card.finding.none",
    `unsupported on ${backend}`,
    reasons.length <= 4 || backend === view.backend,
    h("summary", null, mark("unsupported"), h("b.what", null, backend), h("span.count", null, count)),
    table(["Reason", "Operators", "#Cases"], reasons.map(row)),
  );
}

function weakTable(matches) {
  const rows = [...splitBy(matches, "op")]
    .map(([op, own]) => [op, new Tally(own)])
    .filter(([, tally]) => tally.weak)
    .sort(([, a], [, b]) => b.weak - a.weak)
    .map(([op, tally]) => [
      casesLink({ op, verdict: "weak" }, op),
      number(tally.weak),
      number(tally.of("pass")),
    ]);
  return rows.length ? table(["Operator", "#Weak", "#All passes"], rows) : none();
}

function coveragePage() {
  const { header } = run;
  const matches = matchingGroups();
  const unsupported = splitBy(
    matches.filter(([group]) => group.verdict === "unsupported"),
    "backend",
  );
  const cards = backendNames
    .filter((name) => unsupported.has(name))
    .map((name) => unsupportedCard(name, unsupported.get(name)));
  const absent = header.backends.filter((backend) => backend.install);
  const environment = [
    ["opconform", header.version],
    ["Started", header.started],
    ["Python", header.python],
    ["Platform", header.platform],
    ["Instruction set", header.instruction_set],
    ["Device", header.device],
    ["Seed", String(header.seed)],
    ["Depth", header.depth],
    ["Judged as", header.judged_as],
    ["Shard", header.shard],
    [
      "This page",
      document.body.dataset.trimmed === "1" &&
        "holds every verdict, but not every case's details: see results.jsonl",
    ],
  ];
  return [
    h("h1", null, "Coverage"),
    section("Backends", backendTable(matches)),
    absent.length &&
      section(
        "Not installed",
        table(
          ["Backend", "To install it"],
          absent.map(({ name, install }) => [h("b", null, name), h("code", null, install)]),
        ),
      ),
    section("Unsupported, and so not judged", cards.length ? h("div.stack", null, cards) : none()),
    section(
      "Weak passes",
      h("p.muted", null, "They prove little, as when an all-zero answer would pass too. Each case says why."),
      weakTable(matches),
    ),
    section("The run", h("div.card.padded", null, facts(environment))),
  ];
}
