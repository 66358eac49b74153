// The frame around the pages: tabs, filters, theme and keys.

const PAGES = new Map([
  ["", ["Overview", overviewPage]],
  ["cases", ["Cases", casesPage]],
  ...(run.successions.length ? [["changes", ["Changes", changesPage]]] : []),
  ["accuracy", ["Accuracy", accuracyPage]],
  ...(largest.length ? [["ulps", ["Ulps", ulpsPage]]] : []),
  ["portability", ["Portability", portabilityPage]],
  ["coverage", ["Coverage", coveragePage]],
]);

const main = document.getElementById("main");
const tabs = h("nav.tabs", { "aria-label": "Pages of the report" });
const controls = h("span.controls");
const search = h("input", {
  id: "search",
  type: "search",
  placeholder: "Search cases, calls and causes  ( / )",
  "aria-label": "Search",
});
const filters = h("div.filters", { role: "search" }, search, controls);
const announcer = h("div.hidden", { role: "status" });
const UNFILTERED = ["changes", "ulps", "portability"];
const places = new Map(); // for each view that was left: its scroll position, and where the reader went
const drawing = []; // parts of the page in the making that are still being unpacked
let cameFrom = null; // the view from which the open case was reached
let theme = new URLSearchParams(location.hash.slice(1)).get("theme") ?? "";
let renders = 0;

// Changes the view in place: unlike following a link, this keeps the scroll position and the focus.
function show(changes, replace = false) {
  history[replace ? "replaceState" : "pushState"](null, "", address(changes));
  render();
}

// Without `blank`, one of the values is always chosen.
function choice(name, blank, values, chosen = view[name]) {
  const option = (value) => h("option", { value, selected: value === chosen }, value);
  const led = ledFilters().filter((other) => other !== name);
  const change = ({ target }) => show({ [name]: target.value, led: led.join(" ") });
  const grouped = ([label, ops]) => h("optgroup", { label }, ops.map(option));
  return h(
    `select${chosen ? ".active" : ""}`,
    { id: `${blank ? "choose" : "plot"}-${name}`, "aria-label": blank ? name : `plotted ${name}`, change },
    blank && h("option", { value: "" }, blank),
    name === "op" && familyNames.length > 1 ? byFamily(values).map(grouped) : values.map(option),
    chosen && !values.includes(chosen) && option(chosen),
  );
}

function filterControls() {
  const present = new Tally(matchingGroups({}));
  const verdicts = [present.failing && "failing", ...present.verdicts, present.weak && "weak"].filter(
    Boolean,
  );
  const change = ({ target }) => show({ disagree: target.checked ? "1" : "" });
  const removable = (name, text) =>
    view[name] &&
    h(
      "a.badge.neutral.removable",
      { href: address({ [name]: "" }), title: `Remove the filter: ${text}` },
      `✕ ${text}`,
    );
  return [
    choice("verdict", "All verdicts", verdicts),
    (familyNames.length > 1 || view.family) && choice("family", "All families", familyNames),
    choice("op", "All operators", opNames),
    choice("backend", "All backends", backendNames),
    choice("dtype", "All dtypes", dtypeNames),
    h(
      "label",
      { title: "One backend is right and another wrong, or their dialects give different answers" },
      h("input", { id: "disagree", type: "checkbox", checked: Boolean(view.disagree), change }),
      "Backends disagree",
    ),
    removable("finding", memberByNumber.get(Number(view.finding))?.finding.title ?? "finding"),
    removable("reason", view.reason),
    removable("change", changeText(view)),
    isFiltered() && link({ ...NO_FILTERS, led: "" }, "Clear"),
  ];
}

function replace(node, ...children) {
  node.replaceChildren();
  fill(node, null, children);
}

const placeName = () => address({ ...view, theme: "" });

// On the way back from a case or a list, the reader lands where they left, with the focus on their link.
function arrive(before) {
  const place = !view.case && (before.case || before.view !== view.view) && places.get(placeName());
  scrollTo(0, place ? place.y : 0);
  const isFollowed = (anchor) => anchor.getAttribute("href").replace(/&?theme=\w+/, "") === place.went;
  return (place && [...main.querySelectorAll("a")].find(isFollowed)) || main;
}

async function render(navigated = false) {
  const mine = ++renders;
  const before = view;
  const left = placeName();
  readView();
  // The theme is the reader's, not a view's, so an earlier address does not bring its own back.
  if ((view.theme ?? "") !== theme) {
    history.replaceState(null, "", address({ ...view, theme }));
    readView();
  }
  if (navigated) places.set(left, { y: scrollY, went: placeName() });
  if (navigated && !before.case) cameFrom = left;
  const current = PAGES.has(view.view) ? view.view : "";
  const content = await (view.case ? casePage : PAGES.get(current)[1])();
  await Promise.all(drawing.splice(0));
  if (mine !== renders) return;

  const focused = document.activeElement.id;
  const tab = ([name, [label]]) =>
    h("a", { href: tabAddress(name), "aria-current": name === current && "page" }, label);
  replace(tabs, [...PAGES].map(tab));
  replace(controls, filterControls());
  replace(main, !view.case && run.caveats.map((text) => h("p.caveat", null, text)), content);
  if (navigated || document.activeElement !== search) search.value = view.q ?? "";
  filters.hidden = Boolean(view.case) || UNFILTERED.includes(current);
  document.documentElement.dataset.theme = theme;
  document.title = `opconform: ${view.case ?? run.headline}`;
  announcer.textContent = main.querySelector("h1")?.textContent ?? "";

  const parts = ["view", "case", "page", ...(current === "ulps" ? ["op", "dtype"] : [])];
  const moved = navigated && parts.some((name) => before[name] !== view[name]);
  if (moved) arrive(before).focus({ preventScroll: true });
  else if (focused || navigated) (document.getElementById(focused) ?? main).focus({ preventScroll: true });
}

function toggleTheme() {
  const isDark = theme ? theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  theme = isDark ? "light" : "dark";
  render();
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select")) return;
  const rel = { j: "next", k: "prev", Escape: "up" }[event.key];
  if (rel) main.querySelector(`a[rel=${rel}]`)?.click();
  if (event.key === "/" && !filters.hidden) {
    event.preventDefault();
    search.select();
  }
}

history.scrollRestoration = "manual";
let typing;
search.addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(() => show({ q: search.value }, true), 120);
});
search.addEventListener("keydown", ({ key }) => {
  if (key !== "Enter") return;
  clearTimeout(typing);
  show({ q: search.value, view: "cases" });
});
addEventListener("keydown", onKey);
addEventListener("hashchange", () => {
  clearTimeout(typing);
  render(true);
});

const top = document.getElementById("top");
top.prepend(h("button.skip", { type: "button", click: () => main.focus() }, "Skip to the content"));
top.append(
  tabs,
  h(
    "button.theme",
    { id: "theme", type: "button", click: toggleTheme, "aria-label": "Switch between light and dark" },
    "◐",
  ),
);
top.after(filters, announcer);
await render();
document.body.dataset.ready = "";
