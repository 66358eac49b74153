// The list of cases, and one case in full.

const PAGE = 100;

function pager(page, count) {
  const [first, last] = [(page - 1) * PAGE + 1, Math.min(page * PAGE, count)];
  return h(
    "nav.pager",
    { "aria-label": "Pages" },
    page > 1 && h("a", { href: address({ page: page - 1 }), rel: "prev" }, "← Previous"),
    muted(`${number(first)}–${number(last)} of ${number(count)}`),
    last < count && h("a", { href: address({ page: page + 1 }), rel: "next" }, "Next →"),
  );
}

function caseRow(item, backends) {
  const verdictMark = ({ group }) => {
    const label = `${group.backend}: ${group.weak ? "weak " : ""}${group.verdict}`;
    return h(
      "span",
      { role: "img", "aria-label": label, title: label },
      mark(group.verdict),
      group.weak && muted("w"),
    );
  };
  const cell = (name) =>
    h("td.verdict", null, item.rows.filter((row) => row.group.backend === name).map(verdictMark));
  const cause = item.rows.find(({ group }) => group.match && group.cause)?.group.cause;
  const name = link({ case: item.id }, h("span.name", null, item.id));
  const about = h("div.muted", null, h("code", null, item.call), cause && ` · ${cause}`);
  return h("tr", null, h("td", null, name, about), backends.map(cell));
}

function casesPage() {
  const items = matchingCases();
  if (!items.length) return [h("h1", null, "Cases"), noMatch()];
  const page = Math.min(Math.max(1, parseInt(view.page) || 1), Math.ceil(items.length / PAGE));
  const shown = items.slice((page - 1) * PAGE, page * PAGE);
  const present = new Set(shown.flatMap((item) => item.rows.map((row) => row.group.backend)));
  const backends = backendNames.filter((name) => present.has(name));
  const heading = (name) =>
    h(`th.verdict${name === view.backend ? ".chosen" : ""}`, { scope: "col" }, h("span", null, name));
  return [
    h(
      "div.heading",
      null,
      h("h1", null, plural(items.length, "case"), " ", muted("worst and smallest first")),
      pager(page, items.length),
    ),
    h(
      "div.card.scroll",
      null,
      h(
        `table.cases${backends.length > 6 ? ".crowded" : ""}`,
        null,
        h("thead", null, h("tr", null, h("th", { scope: "col" }, "Case"), backends.map(heading))),
        h(
          "tbody",
          null,
          shown.map((item) => caseRow(item, backends)),
        ),
      ),
    ),
    items.length > PAGE && pager(page, items.length),
  ];
}

function answerRow(row, answer = {}) {
  const { backend, verdict, weak, reason, cause } = row.group;
  const note = [
    cause,
    weak ? `weak: ${answer.reason || "this pass proves little"}` : answer.reason || reason,
    answer.source,
  ];
  // The first elements may all be right, so a failure also shows its worst one.
  const worst = answer.failure?.worst;
  const values = (key, kind) => [
    answer[key] && h("code", null, answer[key]),
    worst && h("div", null, h(`code${kind}`, null, `${worstElement(answer.failure)} = ${worst[key]}`)),
  ];
  return [
    h("b", null, backend),
    badge(verdict),
    values("got", ".got"),
    values("exact", ""),
    ulps(worst ? worst.ulps : answer.error),
    !worst && ulps(answer.bound),
    note.some(Boolean) && h("span.muted.message", null, note.filter(Boolean).join(" · ")),
  ];
}

function troubleCard(item, row, answer) {
  const { backend, verdict, finding, cause } = row.group;
  const siblings = casesLink({ ...NO_FILTERS, finding: finding.number }, "All cases of this finding →");
  return h(
    `article.card.finding.${VERDICTS[verdict].tone}`,
    null,
    h("header", null, mark(verdict), h("h3.what", null, h("b", null, backend), `: ${cause}`), siblings),
    h(
      "div.body",
      null,
      answer && explanation(answer, cause, faultFacts(finding)),
      codeBlock("Rerun", rerunCommand(item, row), "command"),
      answer?.script
        ? codeBlock("Standalone script", answer.script, "script")
        : answer?.failure &&
          h("p.onward.muted", null, "This page has no script for it. If its inputs were too long, the rerun writes one."),
    ),
  );
}

function caseNavigation(item) {
  const items = matchingCases();
  const position = items.indexOf(item);
  const step = (other, rel, text) =>
    position >= 0 && other && h("a", { href: address({ case: other.id }), rel }, text);
  const page = position >= PAGE ? Math.floor(position / PAGE) + 1 : "";
  return h(
    "div.heading",
    null,
    h("a", { href: address({ page }), rel: "up" }, "← Back"),
    h(
      "nav.pager",
      { "aria-label": "Cases" },
      step(items[position - 1], "prev", "← Previous"),
      position >= 0 && muted(`${number(position + 1)} of ${number(items.length)}`),
      step(items[position + 1], "next", "Next →"),
    ),
  );
}

async function casePage() {
  const item = caseById.get(view.case);
  if (!item)
    return empty(
      "This report has no case ",
      h("code", null, view.case),
      ". ",
      casesLink({}, "List the cases"),
    );
  const { origin, spec, answers, trimmed } = await detailsOf(item);
  const navigation = caseNavigation(item); // applies the filters, which decide what comes first below
  const place = (row) => backendNames.indexOf(row.group.backend);
  const rows = item.rows.toSorted((a, b) => place(a) - place(b));
  const urgent = rows.toSorted((a, b) => b.group.match - a.group.match || a.group.rank - b.group.rank);
  const troubled = urgent.filter((row) => row.group.finding);
  const about = [
    item.size && plural(item.size, "input element"),
    item.length && `reduction length ${number(item.length)}`,
    origin,
  ];
  const headings = ["Backend", "Verdict", "Got", "Exact", "#Error (ulps)", "#Allowed", "Note"];
  return [
    navigation,
    h("h1.name", null, item.id),
    h("p.about", null, h("code", null, item.call), muted(about.filter(Boolean).join(" · "))),
    trimmed &&
      h(
        "p.caveat",
        null,
        "Some details of this case were left out to keep the page small. results.jsonl holds them, and the rerun command shows them.",
      ),
    section(
      "Answers",
      table(
        headings,
        rows.map((row) => answerRow(row, answers.get(row))),
      ),
    ),
    troubled.length &&
      section(
        "What went wrong",
        h(
          "div.stack",
          null,
          troubled.map((row) => troubleCard(item, row, answers.get(row))),
        ),
      ),
    section(
      "The case",
      spec
        ? codeBlock("As a case file", caseYaml(spec), "yaml")
        : !trimmed && h("p.muted", null, "Its YAML is too long to be stored with the results."),
      !urgent[0].group.finding &&
        codeBlock(`Rerun on ${urgent[0].group.backend}`, rerunCommand(item, urgent[0]), "command"),
    ),
  ];
}
