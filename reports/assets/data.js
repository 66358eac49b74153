// Unpacks what payload.py wrote. The files in this folder are joined into one module.

// In order of severity. Each has a mark of its own, so that colour is never the only signal.
const VERDICTS = {
  crash: { mark: "‼", tone: "bad", means: "the worker died" },
  timeout: { mark: "◷", tone: "bad", means: "the worker hung" },
  fail: { mark: "✕", tone: "bad", means: "a wrong answer, or a missing or unexpected error" },
  fixed: { mark: "↑", tone: "fixed", means: "listed as a known fault, but passes" },
  known: { mark: "◆", tone: "known", means: "fails as a known-faults entry describes" },
  pass: { mark: "✓", tone: "good", means: "within the interval, or rightly refused" },
  unsupported: { mark: "–", tone: "none", means: "not judged, for a declared reason" },
};
const SEVERITY = Object.keys(VERDICTS);
const isFailing = (verdict) => VERDICTS[verdict].tone === "bad";
const isCorrect = (verdict) => verdict === "pass" || verdict === "fixed";

async function unpack(block) {
  const text = atob(block.textContent);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

const blocks = (selector) => [...document.querySelectorAll(`script${selector}`)];

const [run, ...indexes] = await Promise.all(blocks(":is([data-part=run], [data-part=index])").map(unpack));
const memberByNumber = new Map(
  run.findings.flatMap((finding) => finding.members.map(([number, cause]) => [number, { finding, cause }])),
);
const families = new Map(Object.entries(run.header.families));
const familyOf = (op) => families.get(op) ?? "others";
const groups = []; // results that are alike in all that the filters look at
const caseById = new Map();

indexes.splice(0).forEach((index, chunk) => {
  const own = index.groups.map(([op, dtype, backend, verdict, weak, reason, number, edge, before, after]) => {
    const { finding, cause } = memberByNumber.get(number) ?? {};
    const rank = SEVERITY.indexOf(verdict);
    return {
      op,
      family: familyOf(op),
      dtype,
      backend,
      verdict,
      weak,
      reason: reason || (verdict === "unsupported" ? "No reason given" : ""),
      edge,
      finding,
      cause,
      before,
      after,
      rank,
      chunk,
      count: 0,
    };
  });
  groups.push(...own);
  let at = 0;
  index.ids.forEach((id, slot) => {
    let item = caseById.get(id);
    if (!item) {
      item = { id, call: "", size: 0, length: 0, rows: [] };
      caseById.set(id, item);
    }
    item.call ||= index.calls[slot];
    item.size ||= index.sizes[slot];
    item.length ||= index.lengths[slot];
    for (const end = at + index.counts[slot]; at < end; at++) {
      const group = own[index.group[at]];
      group.count++;
      item.rows.push({
        group,
        slot,
        at,
        error: index.error[at],
        bound: index.bound[at],
        exact: index.exact[at],
      });
    }
  });
});

const distinct = (values) => [...new Set(values)];
const backendNames = run.backends.map((backend) => backend.name);
const opNames = distinct(groups.map((group) => group.op)).sort();
const familyNames = distinct(opNames.map(familyOf)).sort();
const dtypeNames = run.dtypes;

// Each family that has some of these operators, with those.
const byFamily = (ops) =>
  familyNames
    .map((name) => [name, ops.filter((op) => familyOf(op) === name)])
    .filter(([, own]) => own.length);

// One backend is right and another wrong, or their dialects make different answers right.
function disagrees(item) {
  let right = false,
    wrong = false,
    exact = 0;
  for (const row of item.rows) {
    if (isCorrect(row.group.verdict)) {
      if (exact && row.exact && exact !== row.exact) return true;
      exact ||= row.exact;
      right = true;
    } else if (row.group.verdict !== "unsupported") wrong = true;
  }
  return right && wrong;
}

function readAnswer([got, exact, error, bound, reason, failure, script, source]) {
  return { got, exact: exact === 0 ? got : exact, error, bound, reason, failure, script, source };
}

const unpackedChunks = new Map();

function partsOf(chunk) {
  if (!unpackedChunks.has(chunk)) {
    const found = blocks(
      `[data-chunk="${chunk}"]:not([data-part=run], [data-part=index], [data-part=profiles])`,
    );
    unpackedChunks.set(chunk, Promise.all(found.map(unpack)));
  }
  return unpackedChunks.get(chunk);
}

// Whatever the page holds of a case. A finding's smallest case is held even when space ran out.
async function detailsOf(item) {
  const details = { origin: "", spec: "", answers: new Map(), trimmed: false };
  for (const row of item.rows) {
    const parts = await partsOf(row.group.chunk);
    const example = row.group.finding?.case === item.id ? row.group.finding : null;
    const answer = parts.map((part) => part.answers?.[row.at]).find(Boolean) ?? example?.answer;
    const spec = parts.map((part) => part.specs?.[row.slot]).find(Boolean) ?? example?.spec;
    if (answer) details.answers.set(row, readAnswer(answer));
    if (spec && !details.spec) [details.origin, details.spec] = spec;
    details.trimmed ||= !answer || !spec;
  }
  return details;
}

// The largest error of each elementwise operator, by dtype and backend. It is -1 if none is finite.
const largest = run.largest.map(([op, dtype, backend, error, id, at]) => ({
  op,
  dtype,
  backend,
  error,
  id,
  at,
}));
const profiledOps = distinct(largest.map(({ op }) => op));

async function profilesOf(op) {
  const [block] = blocks(`[data-part=profiles][data-chunk="${profiledOps.indexOf(op)}"]`);
  if (!block) return [];
  const { cases, profiles } = await unpack(block);
  return profiles.map((one) => ({
    ...one,
    bins: one.bins.map((bin, at) => ({ bin, error: one.errors[at], id: cases[one.cases[at]] })),
  }));
}

function rerunCommand(item, row) {
  const quoted = /^[\w@%+=:,./-]+$/.test(item.id) ? item.id : `'${item.id.replaceAll("'", `'"'"'`)}'`;
  return `${row.group.before} ${quoted} ${row.group.after}`;
}
