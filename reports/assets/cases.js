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
      `span${isFiltered() && !group.match ? ".faint" : ""}`,
      { role: "img", "aria-label": label, title: label },
      mark(group.verdict),
      group.weak && muted("w"),
    );
  };
  const cell = (name) =>
    h(
      "td.verdict",
      { "data-label": name },
      item.rows.filter((row) => row.group.backend === name).map(verdictMark),
    );
  const cause = item.rows.find(({ group }) => group.match && group.cause)?.group.cause;
  const name = link({ case: item.id }, h("span.name", null, caseName(item.id)));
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
  // The other pages count results, and a case has one for each backend.
  const results = items.reduce((sum, item) => sum + item.matches, 0);
  const count = [results > items.length && `${plural(results, "result")} in `, plural(items.length, "case")];
  const heading = (name) =>
    h(`th.verdict${name === view.backend ? ".chosen" : ""}`, { scope: "col" }, h("span", null, name));
  return [
    h(
      "div.heading",
      null,
      h("h1", null, count, " ", muted("worst and smallest first")),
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
    ulps(answer.error),
    ulps(answer.bound),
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
      rerunBlock("Rerun", item, row),
      answer?.script
        ? codeBlock("Standalone script", answer.script, "script")
        : answer?.failure &&
            h(
              "p.onward.muted",
              null,
              "This page has no script for it. If its inputs were too long, the rerun writes one.",
            ),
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
    h("a", { href: cameFrom ?? address({ page }), rel: "up" }, "← Back"),
    h(
      "nav.pager",
      { "aria-label": "Cases" },
      step(items[position - 1], "prev", "← Previous"),
      position >= 0 && muted(`${number(position + 1)} of ${number(items.length)}`),
      step(items[position + 1], "next", "Next →"),
    ),
  );
}

// What the link that led here was about, since another backend may do worse on the same case.
async function chosenResult(item, answers) {
  const row = item.rows.find(({ group }) => group.backend === view.backend);
  if (!row) return null;
  const { op, dtype, backend, verdict } = row.group;
  const { error, bound } = answers.get(row) ?? {};
  const figures = [
    error != null && `error ${ulps(error)} ulps`,
    bound != null && `allowed ${ulps(bound)}`,
  ].filter(Boolean);
  const profiles = view.bin ? await profilesOf(op) : [];
  const bins = profiles.find((one) => one.dtype === dtype && one.backend === backend)?.bins ?? [];
  const marked = bins.find(({ bin, id }) => String(bin) === view.bin && id === item.id);
  const worst = largest.find((one) => one.id === item.id && one.backend === backend);
  return h(
    "p.about.chosen",
    null,
    h("b", null, `On ${backend}`),
    badge(verdict),
    marked && h("span", null, binText(marked)),
    worst && h("span", null, `largest error ${ulps(worst.error)} ulps${worst.at && ` at ${worst.at}`}`),
    !(worst && verdict === "pass") && h("span", null, figures.join(", ")),
  );
}

// The steps of a graph, the last of which is the result.
function graphSteps(spec) {
  const { steps } = parseCase(spec);
  if (!Array.isArray(steps)) return null;
  const listed = (values) => Object.entries(values ?? {}).map(([key, value]) => `${key}=${yamlFlow(value)}`);
  const line = ({ name, op, inputs, args }) =>
    `${name ?? "result"} = ${op}(${[...listed(inputs), ...listed(args)].join(", ")})`;
  return codeBlock("Its steps", steps.map(line).join("\n"), "steps");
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
  const chosen = await chosenResult(item, answers);
  const navigation = caseNavigation(item); // applies the filters, which decide what comes first below
  const place = (row) => backendNames.indexOf(row.group.backend);
  const rows = item.rows.toSorted((a, b) => place(a) - place(b));
  const urgent = rows.toSorted((a, b) => b.group.match - a.group.match || a.group.rank - b.group.rank);
  const troubled = urgent.filter((row) => row.group.finding);
  const about = [
    item.size && plural(item.size, "input element"),
    item.length > 1 && `reduction length ${number(item.length)}`,
    origin,
  ];
  const headings = ["Backend", "Verdict", "Got", "Exact", "#Error (ulps)", "#Allowed", "Note"];
  return [
    navigation,
    h("h1.name", null, caseName(item.id)),
    h("p.about", null, h("code", null, item.call), muted(about.filter(Boolean).join(" · "))),
    chosen,
    spec && graphSteps(spec),
    formulaSteps(urgent[0].group.backend, urgent[0].group.op),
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
      !urgent[0].group.finding && rerunBlock(`Rerun on ${urgent[0].group.backend}`, item, urgent[0]),
    ),
  ];
}
