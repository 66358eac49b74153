// Where libraries differ on purpose, and what a port from one to another would meet.

const answersTo = (question, backends) =>
  run.answers[question.name].filter(({ backend }) => backends.some(({ name }) => name === backend));

function questionCard(question, backends) {
  const byAnswer = Map.groupBy(answersTo(question, backends), ({ value }) => value);
  const values = distinct([...Object.keys(question.answers), ...byAnswer.keys()]).filter((value) =>
    byAnswer.has(value),
  );
  const backendBadge = ({ backend, declared, only, save }) =>
    h(
      `span.badge.${declared ? "neutral" : "none.assumed"}`,
      { title: !declared && "Not declared" },
      h(
        "span",
        null,
        backend,
        only.length && [" in ", someOf(only, 3)],
        save.length && [", but not in ", someOf(save, 3)],
      ),
    );
  const answer = (value) =>
    h(
      "li",
      null,
      h("div", null, h("code.value", null, value), value === question.default && muted(" default")),
      h("div.message", null, question.answers[value]),
      h("div.chips", null, byAnswer.get(value).map(backendBadge)),
    );
  const sources = backends
    .map(({ name, sources }) => [name, sources?.[question.name]])
    .filter(([, source]) => source);
  return h(
    "article.card.question",
    null,
    h("h3", null, question.question, h("code.muted", null, question.name)),
    h("p", null, h("code", null, question.example)),
    h("ul", null, values.map(answer)),
    sources.length && h("details", null, h("summary", null, "Sources"), facts(sources)),
  );
}

function portabilityPage() {
  const ends = [view.from, view.to].map((name) => run.backends.find((backend) => backend.name === name));
  const isPort = ends.every(Boolean);
  const backends = isPort ? ends : run.backends;
  const answers = (question, key) => distinct(answersTo(question, backends).map((answer) => answer[key]));
  // A backend that is alone in being asked is compared with the default.
  const lone = (question) => (answers(question, "backend").length === 1 ? [question.default] : []);
  const differs = (question) => distinct([...answers(question, "value"), ...lone(question)]).length > 1;
  const cards = (title, questions) =>
    questions.length &&
    section(
      [title, " ", muted(number(questions.length))],
      h(
        "div.questions",
        null,
        questions.map((q) => questionCard(q, backends)),
      ),
    );
  const { judged_as } = run.header;
  // A port meets only the questions that both of its ends are asked.
  const least = isPort ? distinct(ends).length : 1;
  const questions = run.header.questions.filter((question) => answers(question, "backend").length >= least);
  const choose = (name, label) => h("label", null, label, choice(name, "choose", backendNames));
  return [
    h("h1", null, "Portability"),
    h(
      "p.muted",
      null,
      "Libraries differ on purpose. Each backend declares its answers, and ",
      judged_as ? `in this run all were judged by those of ${judged_as}.` : "is judged by its own.",
    ),
    h(
      "p.muted",
      null,
      h("span.badge.none.assumed", null, "A dashed name"),
      " declares no answer, and is held to the default, PyTorch's. It is listed only if one of its calls raised the question.",
    ),
    backendNames.length > 1 && h("p.port", null, choose("from", "Porting from"), choose("to", "to")),
    !questions.length && empty("No dialect question came up."),
    cards("Where they differ", questions.filter(differs)),
    isPort && changeList(`Passes on ${view.from}, but not on ${view.to}`, "obstacle", view),
    cards(
      "Where they agree",
      questions.filter((question) => !differs(question)),
    ),
  ];
}
