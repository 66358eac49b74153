// The overview's cards: one for each cause of failures.

// For each finding, the result that stands for it among those that pass the filters: its own smallest if that does.
function examples() {
  const found = new Map();
  const order = ({ item, row }) => [
    item.id !== row.group.finding.case,
    row.group.edge,
    item.size,
    item.length,
  ];
  const isBefore = (a, b) => a.map((value, at) => value - b[at]).find(Boolean) < 0;
  function consider(item, row) {
    const { finding } = row.group;
    if (!finding) return;
    const rival = found.get(finding);
    if (!rival || isBefore(order({ item, row }), order(rival))) found.set(finding, { item, row });
  }
  if (isFiltered()) eachMatch(consider);
  else
    for (const { case: id } of run.findings) {
      const item = caseById.get(id);
      for (const row of item.rows) consider(item, row);
    }
  return found;
}

function findingBody(finding, count, { item, row }, answer) {
  const only = { finding: finding.number };
  const itself = (...children) => casesLink({ ...only, case: item.id }, children);
  const leading = [
    ...faultFacts(finding),
    ["Smallest", itself(h("span.name", null, caseName(item.id)))],
    ["Call", item.call && h("code", null, item.call)],
  ];
  return [
    explanation(answer, finding.title, leading),
    formulaSteps(finding.backend, row.group.op),
    rerunBlock("Rerun", item, row),
    h(
      "p.onward",
      null,
      itself(answer.script ? "This case and its script →" : "This case →"),
      count > 1 && casesLink(only, `All ${plural(count, "case")} →`),
    ),
  ];
}

function findingTraits(finding, tally) {
  const dtypes = dtypeNames.filter((dtype) => tally.dtypes.has(dtype));
  const named = dtypes.length > 4 ? plural(dtypes.length, "dtype") : dtypes.join(", ");
  if (tally.total === finding.count) return [!finding.traitsNameDtypes && named, ...finding.traits];
  const whole = `${plural(finding.count, "case")} without the filters`;
  return [named, [whole, finding.traits.join("; ")].filter(Boolean).join(": ")];
}

function findingCard(finding, tally, example, open) {
  const [worst] = tally.verdicts;
  const ops = h("b", null, someOf([...tally.ops].sort()));
  const title = h("span.title", null, ops, " on ", h("b", null, finding.backend), `: ${finding.title}`);
  const traits = muted(findingTraits(finding, tally).filter(Boolean).join(" · "));
  const count = h("span.count", null, plural(tally.total, "case"));
  const summary = h("summary", null, mark(worst), h("span.what", null, title, traits), count);
  const body = h("div.body");
  const card = foldable(`card.finding.${VERDICTS[worst].tone}`, finding, open, summary, body);
  const explain = (answer) => replace(body, findingBody(finding, tally.total, example, answer ?? {}));
  // Any other case than its smallest must be unpacked, which waits until the card is open.
  const unpackIt = async () => explain((await detailsOf(example.item)).answers.get(example.row));
  if (example.item.id === finding.case) explain(readAnswer(finding.answer));
  else if (card.open) drawing.push(unpackIt());
  else card.addEventListener("toggle", unpackIt, { once: true });
  return card;
}

// Returns a function that makes one section, of the findings that it wants. The first new one is open.
function findingLists(matches) {
  const [byFinding, chosen] = [splitBy(matches, "finding"), examples()];
  const present = run.findings.filter((finding) => byFinding.has(finding));
  const isOpen = (finding) => finding === present[0] && finding.status === "new";
  const card = (finding) =>
    findingCard(finding, new Tally(byFinding.get(finding)), chosen.get(finding), isOpen(finding));
  return (title, isWanted) => {
    const shown = present.filter(isWanted);
    const heading = [title, " ", muted(number(shown.length))];
    return shown.length && section(heading, firstFew(title, shown, 6, card, "finding"));
  };
}
