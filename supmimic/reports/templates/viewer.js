// The address holds the whole state. A control only changes the address, and the page is drawn from it.

const FILTERS = ["q", "task", "diagnosis", "run", "outcome", "set"];
const SWITCHES = ["brief", "differs", "top"];
const KEYS = [...FILTERS, "case", ...SWITCHES, "by", "prompt", "item"];
const NO_FILTERS = Object.fromEntries(FILTERS.map((key) => [key, ""]));
const STEPS = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -1, ArrowDown: 1 };

let shown = { matches: [], state: {} };

function stateOfAddress() {
  const written = new URLSearchParams(location.hash.slice(1));
  return Object.fromEntries(KEYS.map((key) => [key, written.get(key) ?? ""]));
}

const addressOf = (state) => `#${new URLSearchParams(KEYS.filter((key) => state[key]).map((key) => [key, state[key]]))}`;

function go(changes, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", addressOf({ ...stateOfAddress(), ...changes }));
  draw();
}

// What the address names and this file lacks, as after a new build.
function unknownIn(state, open) {
  const known = {
    task: Object.hasOwn(index.tasks, state.task),
    diagnosis: index.topics.some((topic) => topic.id === state.diagnosis),
    run: runNamed(state.run),
    prompt: runNamed(state.prompt),
    outcome: OUTCOMES.has(state.outcome),
    set: index.hardSets.has(state.set),
    case: open,
    item: open && itemStarting(open.items, state.item),
  };
  const key = Object.keys(known).find((each) => state[each] && !known[each]);
  const noun = { prompt: "run", set: "hard set", case: "case or item" }[key] ?? key;
  return key && [`This viewer has no ${noun} “${state[key]}”.`, "Go on without it", { [key]: "" }];
}

function whyEmpty({ q }) {
  const found = searched(q).length;
  if (!found) return [`No item, pair, stay or diagnosis matches “${q.trim()}”.`, "Clear the search", { q: "" }];
  const why = q.trim() ? `The filters hide the ${counted(found, "case")} of “${q.trim()}”.` : "No case passes these filters.";
  return [why, "Clear the filters", { ...NO_FILTERS, q }];
}

async function draw() {
  const state = stateOfAddress();
  const before = shown;
  const matches = FILTERS.every((key) => state[key] === before.state[key]) ? before.matches : filtered(state);
  const id = (state.case || state.item).toLowerCase();
  const named = id ? withId(id, idsOf) : [];
  if (named.length > 1) return go({ ...NO_FILTERS, q: id, case: "", item: "" }, { replace: true });
  const wanted = id ? named[0] : matches[0];
  const [why, remedy, changes] = unknownIn(state, wanted) || (wanted ? [] : whyEmpty(state));
  const open = why ? undefined : wanted;
  const position = matches.indexOf(open);
  const drawn = (shown = { state, matches, open, position });

  for (const key of FILTERS) if (byId(key).value !== state[key]) byId(key).value = state[key];
  for (const key of SWITCHES) byId(key).checked = Boolean(state[key]);
  byId("counted").textContent = whoCounts(state);
  byId("count").textContent = counted(matches.length, "case");
  byId("position").textContent = position < 0 ? (open ? "not in the list" : "") : `${(position + 1).toLocaleString("en")} of ${matches.length.toLocaleString("en")}`;
  byId("previous").disabled = position <= 0;
  byId("next").disabled = position >= matches.length - 1;
  scrollToRow(position, matches.length);
  drawRows(matches, open, state);

  const items = await Promise.all((open?.items ?? []).map(whole));
  const prompt = open && await promptOf(open, items, state);
  if (drawn !== shown) return;
  byId("case").hidden = !open;
  byId("nothing").hidden = Boolean(open);
  byId("title").textContent = open ? titleOf(open) : "No case";
  byId("about").textContent = open ? aboutCase(open) : "";
  if (!open) {
    byId("why").textContent = why;
    Object.assign(byId("clear"), { textContent: remedy, onclick: () => go(changes) });
    return;
  }
  const columns = columnsOf(items);
  const goBack = keptPlace();
  if (open.byPatient) drawPatient(open, items, state);
  else drawAnswers(open, columns, state);
  drawRecord(open, columns, state);
  drawPrompt(items, prompt);
  if (byId("case").dataset.case !== open.id) goBack();
  byId("case").dataset.case = open.id;
}

// Notes the part or the measurement under the headings, and gives the way back to it in another case.
function keptPlace() {
  const box = byId("case");
  const rows = () => [...box.querySelectorAll("[data-place]")];
  const topOf = (each) => each.getBoundingClientRect().top - box.getBoundingClientRect().top;
  const line = (byId("record").tHead?.offsetHeight ?? 0) + 1;
  const anchor = [byId("record-part"), ...rows(), byId("prompt-part")].findLast((each) => topOf(each) <= line);
  if (!anchor || !box.scrollTop) return () => {};
  const top = topOf(anchor);
  return () => {
    // Where this case lacks the measurement, the next one takes its place.
    const same = anchor.id ? anchor : rows().find((row) => Number(row.dataset.place) >= Number(anchor.dataset.place));
    box.scrollTop += topOf(same ?? byId("prompt-part")) - top;
  };
}

function aboutCase(open) {
  return [
    index.tasks[open.task].label,
    ...open.topics.map((topic) => !open.byPatient && topic.id),
    `${open.size > 2 ? "case" : open.size > 1 ? "pair" : "item"} ${open.id}`,
    open.distance !== null && `distance ${open.distance.toFixed(3)}`,
    ...[...index.hardSets].map(([name, cases]) => cases.has(open.number) && `hard set ${name}`),
  ].filter(Boolean).join(" · ");
}

function step(by, options) {
  const next = shown.matches[shown.position + by];
  if (next) go({ case: next.id, item: "" }, options);
}

function setFilter({ target: { name, value } }) {
  const { state, open } = shown;
  const stays = name !== "q" && filtered({ ...state, [name]: value }).includes(open);
  const changes = { [name]: value, ...(stays ? { case: open.id } : { case: "", item: "" }), ...(name === "run" && { by: "", prompt: "" }) };
  go(changes, { replace: name === "q" && Boolean(state.q && value) }); // one step back for a whole search
}

// On a narrow screen the list and the case take turns.
function showFinder(wanted) {
  byId("find").ariaExpanded = document.body.classList.toggle("searching", wanted);
  scrollToRow(shown.position, shown.matches.length);
  drawRows(shown.matches, shown.open, shown.state);
}

function onKey(event) {
  const { key, target } = event;
  if (event.altKey || event.ctrlKey || event.metaKey || event.shiftKey && key !== "/" || target.matches("select")) return;
  const typing = target === byId("q");
  const vertical = key === "ArrowUp" || key === "ArrowDown";
  // Up and down scroll the case once it has been clicked, and left and right move a caret.
  if (key in STEPS && (vertical ? !byId("case").contains(target) : !typing)) step(STEPS[key], { replace: event.repeat });
  else if (key === "/" && !typing) byId("q").select();
  else return;
  event.preventDefault();
}

function fill(id, first, options) {
  byId(id).replaceChildren(...[...(first ? [[first, ""]] : []), ...options].map(([text, value]) => new Option(text, value)));
}

async function start() {
  await openIndex();
  const runs = index.runs.map(({ name }) => [name, name]);
  fill("task", "All", Object.entries(index.tasks).map(([name, { label }]) => [label, name]));
  fill("diagnosis", "All", index.topics.map(({ id, title }) => [`${title} (${id})`, id]).sort(([a], [b]) => a.localeCompare(b, "en", { numeric: true })));
  fill("run", `Any ${index.models[0]?.baseline ? "baseline" : "model"} (${index.models.length})`, runs);
  fill("outcome", "Any", [...OUTCOMES].map(([name, [words]]) => [words, name]));
  fill("set", "All cases", [...index.hardSets.keys()].map((name) => [name, name]));
  fill("prompt", "", runs);
  byId("sets").hidden = !index.hardSets.size;

  const on = (id, type, listener) => byId(id).addEventListener(type, listener);
  on("filters", "input", setFilter);
  on("filters", "submit", (event) => {
    event.preventDefault();
    showFinder(false);
  });
  on("case", "change", ({ target }) =>
    go({ case: shown.open.id, [target.name]: target.type === "checkbox" ? (target.checked ? "1" : "") : target.value }));
  on("list", "scroll", () => drawRows(shown.matches, shown.open, shown.state));
  on("rows", "click", (event) => {
    const row = event.target.closest("a");
    if (!row || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    showFinder(false);
    go({ case: row.dataset.case, item: "" });
  });
  on("find", "click", () => showFinder());
  on("previous", "click", () => step(-1));
  on("next", "click", () => step(1));
  on("jumps", "click", ({ target }) => {
    if (!target.dataset.jump) return;
    showFinder(false);
    byId("case").scrollTop = byId(target.dataset.jump).offsetTop;
  });
  addEventListener("keydown", onKey);
  for (const type of ["hashchange", "pageshow"]) addEventListener(type, draw);
  addEventListener("resize", () => drawRows(shown.matches, shown.open, shown.state));
  draw();
}

start();
