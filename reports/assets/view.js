// The view lives in the URL's fragment, so that it can be reloaded, bookmarked and sent to someone.

const FILTERS = [
  "q",
  "verdict",
  "family",
  "op",
  "backend",
  "dtype",
  "disagree",
  "finding",
  "reason",
  "change",
];
const NO_FILTERS = Object.fromEntries(FILTERS.map((name) => [name, ""]));

let view = {};

function readView() {
  view = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

// The address of this view with some changes. The open case and the page are kept only if named.
function address(changes) {
  const entries = Object.entries({ ...view, case: "", page: "", bin: "", ...changes });
  return `#${new URLSearchParams(entries.filter(([, value]) => value !== "" && value != null))}`;
}

// `led` names the filters that a link has set. The reader did not choose those, so no tab takes them along.
const ledFilters = () => (view.led ?? "").split(" ").filter((name) => FILTERS.includes(name));

function leadingTo(changes) {
  const added = FILTERS.filter((name) => String(changes[name] ?? "") && String(changes[name]) !== view[name]);
  return address({ ...changes, led: distinct([...ledFilters(), ...added]).join(" ") });
}

function tabAddress(name) {
  const dropped = [...ledFilters(), "led", "finding", "reason", "change"];
  return address({ ...Object.fromEntries(dropped.map((filter) => [filter, ""])), view: name });
}

// The verdict to ask for, so that a link opens no more results than the filtered page has counted.
const within = (wanted) =>
  view.verdict === "weak" || (view.verdict && wanted === "failing") ? view.verdict : wanted;

const isFiltered = () => FILTERS.some((name) => view[name]);

function verdictMatches(group, wanted) {
  if (wanted === "failing") return isFailing(group.verdict);
  return wanted === "weak" ? group.weak : group.verdict === wanted;
}

function groupMatches(group, filters) {
  return (
    (!filters.op || group.op === filters.op) &&
    (!filters.family || group.family === filters.family) &&
    (!filters.backend || group.backend === filters.backend) &&
    (!filters.dtype || group.dtype === filters.dtype) &&
    (!filters.verdict || verdictMatches(group, filters.verdict)) &&
    (!filters.finding || String(group.finding?.number) === filters.finding) &&
    (!filters.reason || group.reason === filters.reason)
  );
}

// Calls visit(item, row) for each result that passes the filters. Every word of the text must occur.
function eachMatch(visit, filters = view) {
  const words = (filters.q ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  for (const group of groups) {
    group.match = groupMatches(group, filters);
    if (!words.length) continue;
    const text = [group.op, group.backend, group.reason, group.cause].join("\n").toLowerCase();
    group.words = words.filter((word) => !text.includes(word));
  }
  for (const item of caseById.values()) {
    if (filters.disagree && !disagrees(item)) continue;
    if (filters.change && !hasChange(item, filters)) continue;
    const text = words.length ? (item.text ??= `${item.id}\n${item.call}`.toLowerCase()) : "";
    for (const row of item.rows) {
      if (row.group.match && (!text || row.group.words.every((word) => text.includes(word))))
        visit(item, row);
    }
  }
}

// The groups that pass the filters, each with how many of its results do.
function matchingGroups(filters = view) {
  if (!filters.q && !filters.disagree && !filters.change) {
    return groups.filter((group) => groupMatches(group, filters)).map((group) => [group, group.count]);
  }
  const counts = new Map();
  eachMatch((_, row) => counts.set(row.group, (counts.get(row.group) ?? 0) + 1), filters);
  return [...counts];
}

class Tally {
  counts = {};
  total = 0;
  weak = 0;
  ops = new Set();
  dtypes = new Set();

  constructor(matches = []) {
    for (const [group, count] of matches) {
      this.counts[group.verdict] = this.of(group.verdict) + count;
      this.total += count;
      if (group.weak) this.weak += count;
      this.ops.add(group.op);
      this.dtypes.add(group.dtype);
    }
  }

  of(verdict) {
    return this.counts[verdict] ?? 0;
  }

  get verdicts() {
    return SEVERITY.filter((verdict) => this.of(verdict));
  }

  get failing() {
    return this.verdicts.filter(isFailing).reduce((sum, verdict) => sum + this.of(verdict), 0);
  }

  get judged() {
    return this.total - this.of("unsupported");
  }
}

const splitBy = (matches, key) => Map.groupBy(matches, ([group]) => group[key]);

// Cases with a matching result: the worst verdict first, then ordinary calls, and then the smallest.
function matchingCases() {
  const found = [];
  eachMatch((item, { group }) => {
    if (found.at(-1) !== item) {
      found.push(item);
      [item.rank, item.matches] = [Infinity, 0];
    }
    item.rank = Math.min(item.rank, 2 * group.rank + group.edge);
    item.matches++;
  });
  return found.sort((a, b) => a.rank - b.rank || a.size - b.size || a.length - b.length);
}
