// The list of cases: which of them the search and the filters keep, and its rows.

const [ASKED, ANSWERED, UNFINISHED, MISSED, FALSE_ALARM, INVALID] = [1, 2, 4, 8, 16, 32]; // and 64, a wrong choice
const outcomeOf = (run, each) => run.outcomes.charCodeAt(each.number) - 48;
const isWrong = (outcome) => outcome >= MISSED;
const isRight = (outcome) => !isWrong(outcome) && !(outcome & UNFINISHED);
const isDecided = (outcome) => isWrong(outcome) || isRight(outcome);
const anyHas = (bit) => (outcomes) => outcomes.some((outcome) => outcome & bit);
const allAre = (test, outcomes) => outcomes.some(isDecided) && outcomes.filter(isDecided).every(test);

// Each is given the outcomes of the chosen run, or of all models, and then those of all models.
const OUTCOMES = new Map(Object.entries({
  wrong: ["Wrong", (chosen) => chosen.some(isWrong)],
  missed: ["Missed diagnosis", anyHas(MISSED)],
  "false-alarm": ["False alarm", anyHas(FALSE_ALARM)],
  invalid: ["Invalid answer", anyHas(INVALID)],
  right: ["No mistakes", (chosen) => allAre(isRight, chosen)],
  "all-wrong": ["Every model wrong", (_, models) => allAre(isWrong, models)],
  split: ["Models disagree", (_, models) => models.some(isWrong) && models.some(isRight)],
  unanswered: ["Not asked, unfinished or unstated", (chosen) => !chosen.some(isDecided)],
}));
const OF_ALL_MODELS = ["all-wrong", "split"];
const ROW_HEIGHT = 54; // pixels

const runNamed = (name) => index.runs.find((run) => run.name === name);
const titleOf = (each) => each.topics.map((topic) => topic.title).join(each.byPatient ? " + " : " or ") || "None of the diagnoses";
const staysOf = (each) => distinct(each.items.map((item) => item.stay_id));
const searchable = (text) => text.toLowerCase().replaceAll(".", "");

const idsOf = (each) => [each.id, ...each.items.map((item) => item.item_id)];
const stayIdsOf = (each) => each.items.flatMap((item) => [item.stay_id, item.other_stay_id ?? []].flat());

// The cases that have this whole id, or without any, those with an id that starts so.
function withId(start, ids) {
  const having = (test) => index.cases.filter((each) => ids(each).some((id) => test(`${id}`.toLowerCase())));
  const whole = having((id) => id === start);
  return whole.length ? whole : having((id) => id.startsWith(start));
}

function searched(query) {
  const id = query.trim().toLowerCase().replace(/^(item|pair|case|stay)\s+/, "");
  if (!id) return index.cases;
  const words = searchable(query).trim().split(/\s+/);
  const topics = new Set(index.topics.filter(({ id: code, title }) =>
    words.every((word) => searchable(`${code} ${title}`).includes(word))));
  const found = new Set(withId(id, /^\d+$/.test(id) ? (each) => [...idsOf(each), ...stayIdsOf(each)] : idsOf));
  return index.cases.filter((each) => found.has(each) || each.topics.some((topic) => topics.has(topic)));
}

function filtered({ q, task, diagnosis, set, run: name, outcome }) {
  const run = runNamed(name);
  const [, test] = OUTCOMES.get(outcome) ?? [];
  return searched(q).filter((each) => {
    if (task && each.task !== task) return false;
    if (diagnosis && !each.topics.some((topic) => topic.id === diagnosis)) return false;
    if (set && !index.hardSets.get(set)?.has(each.number)) return false;
    if (run && outcome !== "unanswered" && !(outcomeOf(run, each) & ASKED)) return false;
    if (!test) return true;
    const models = index.models.map((model) => outcomeOf(model, each));
    return test(run ? [outcomeOf(run, each)] : models, models);
  });
}

function whoCounts({ run, outcome }) {
  if (!index.runs.length) return "No run has answered yet.";
  if (run && !OF_ALL_MODELS.includes(outcome)) return `Counts ${run} alone. The open case shows every run.`;
  const baselines = index.runs.length - index.models.length;
  const names = index.models.map((model) => model.name).join(", ");
  return `Counts those of these that answered a case: ${names}.${baselines ? ` It leaves out ${counted(baselines, "baseline")}.` : ""}`;
}

function verdict(each, run) {
  const runs = run ? [run] : index.models;
  const outcomes = runs.map((model) => outcomeOf(model, each));
  // Among so many answers nearly every patient has a wrong one.
  if (each.byPatient && anyHas(ANSWERED)(outcomes)) return element("span", "verdict", `${each.size} asked`);
  const [wrong, decided] = [isWrong, isDecided].map((test) => outcomes.filter(test).length);
  const unstated = runs.some(({ states }, at) => !states && outcomes[at] & ANSWERED);
  if (!decided) return element("span", "verdict", unstated ? "unstated" : anyHas(ASKED)(outcomes) ? "unfinished" : "not asked");
  const share = run ? "" : `${wrong || decided} of ${decided} `;
  return element("span", `verdict ${wrong ? "wrong" : "right"}`, share + (wrong ? "wrong" : "right"));
}

// Only the rows in view exist.
function drawRows(matches, open, state) {
  const { scrollTop, clientHeight } = byId("list");
  const first = Math.max(0, Math.floor(scrollTop / ROW_HEIGHT) - 5);
  const rows = matches.slice(first, first + Math.ceil(clientHeight / ROW_HEIGHT) + 10).map((each, at) => {
    const row = element("a", "",
      Object.assign(element("b", "", titleOf(each)), { title: titleOf(each) }),
      verdict(each, runNamed(state.run)),
      element("small", "", `${index.tasks[each.task].label} · ${staysOf(each).join(", ")}`));
    row.href = addressOf({ ...state, case: each.id, item: "" });
    row.dataset.case = each.id;
    row.ariaCurrent = each === open;
    row.style.cssText = `top: ${(first + at) * ROW_HEIGHT}px; height: ${ROW_HEIGHT}px`;
    return row;
  });
  const focused = document.activeElement.dataset.case;
  byId("rows").replaceChildren(...rows);
  rows.find((row) => row.dataset.case === focused)?.focus({ preventScroll: true });
}

function scrollToRow(position, count) {
  const list = byId("list");
  byId("rows").style.height = `${count * ROW_HEIGHT}px`;
  const top = Math.max(0, position) * ROW_HEIGHT;
  list.scrollTop = Math.min(top, Math.max(list.scrollTop, top + ROW_HEIGHT - list.clientHeight));
}
