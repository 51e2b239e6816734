// The open case: a column for each of its records, with the answers, the values and the prompt.

const STATISTICS = ["first", "last", "lowest", "highest", "mean"];
const MOST_NAMED = 8; // of the largest differences
const MOST_LISTED = 6; // more choices are folded away

const chanceOf = (odds) => 1 / (1 + Math.exp(-odds));
const signed = (value) => `${value < 0 ? "−" : "+"}${Math.abs(value).toFixed(2)}`;

function columnsOf(items) {
  const columns = [...Map.groupBy(items, (item) => item.record).values()];
  return columns.map((asked) => {
    const [item] = asked;
    const has = asked.filter((each) => each.label).map((each) => each.topic.title);
    const side = asked.length > 1 && item.label !== null ? `Has ${has.join(" and ") || (asked.length > 2 ? "none" : "neither")}` : item.side;
    // Which record comes first in a prompt is nothing about the record.
    const patient = item.other_stay_id === null || item.label === null ? side : item.label ? "Has the diagnosis" : "Does not have it";
    return { ...item, asked, side, patient };
  });
}

const isEdited = (columns) => columns.length > 1 && columns.every(({ stay_id }) => stay_id === columns[0].stay_id);

function measurementsWhere(test) {
  return index.groups.flatMap(([, group]) => group).filter(({ places }) => places.some(([, place]) => test(place)));
}

function drawAnswers(open, columns, state) {
  const heads = columns.map((column, at) => {
    const edits = at && isEdited(columns) ? measurementsWhere((place) => column.values[place] !== columns[0].values[place]) : [];
    return element("th", "", column.side,
      element("small", "", `stay ${column.stay_id}`, column.other_stay_id !== null && `, then stay ${column.other_stay_id}`),
      ...column.asked.map(({ label, truth }) => label === null && element("small", "truth", `Right answer: ${truth}`)),
      edits.length > 0 && element("small", "edits", "Edited: ", element("mark", "", edits.map((each) => each.display).join(", "))));
  });
  const crossed = open.topics.length > 1 && columns.some(({ asked }) => asked.length > 1);
  const head = element("tr", "", element("th", "", "Run"), crossed && element("th", "asks", "Asked about"), ...heads);
  const chosen = runNamed(state.run);
  const across = (...children) => Object.assign(element("td", "absent", ...children), { colSpan: columns.length + crossed });
  const listed = distinct([chosen, ...index.runs.filter((run) => outcomeOf(run, open) & ASKED)].filter(Boolean));
  const bodies = listed.map((run) => {
    const notes = [run.baseline && "baseline", ...run.caveats].filter(Boolean).join(", ");
    const name = Object.assign(element("th", "", run.name, notes && element("small", "", notes)), { scope: "row" });
    const body = element("tbody", run === chosen ? "chosen" : "");
    const outcome = outcomeOf(run, open);
    if (!(outcome & ANSWERED)) {
      body.append(element("tr", "", name, across(outcome & ASKED ? "no answer" : "not asked")));
      return body;
    }
    const topics = crossed ? open.topics : [null];
    name.rowSpan = topics.length;
    body.append(...topics.map((topic, at) => element("tr", "", !at && name, crossed && element("td", "asks", topic.title),
      ...columns.map(({ asked }) => answerCell(asked.filter((item) => !crossed || item.topic === topic), run, state)))));
    return body;
  });
  const others = index.runs.filter((run) => !listed.includes(run)).map((run) => run.name).join(", ");
  if (others) bodies.push(element("tfoot", "", element("tr", "", element("th", "absent", "Not asked"), across(others))));
  byId("answers").replaceChildren(element("thead", "", head), ...bodies);
  byId("answers").className = "";
  byId("question").textContent = index.tasks[open.task].description;
}

function answerCell(items, run, state) {
  const given = items.flatMap(({ answers, truth }) => answers.filter((each) => each.run === run).map((each) => ({ ...each, truth })));
  if (!given.length) return element("td", "absent", "no answer");
  return element("td", "", ...given.map(({ answer, truth, odds, likelihood, reply, choices, earlier, panels }) => element("div", "",
    ...earlier.flatMap(([said, response], turn) => turnOf(`Turn ${turn + 1}: ${said}`, reasonsOf(said, response, state), panels[turn], run === runNamed(state.run))),
    earlier.length > 0 && element("span", "turn", `Turn ${earlier.length + 1}: `),
    answer !== "unstated" && element("span", `answer ${answer === truth ? "right" : "wrong"}`, `${answer === truth ? "✓" : "✗"} ${answer}`),
    odds !== null && element("span", "probability", likelihood === null ? `P(yes) ${chanceOf(odds).toFixed(3)}`
      : `log-likelihood ${signed(likelihood)}, ${signed(odds)} against its mean`),
    choices.length > 0 && choicesOf(choices),
    reasonsOf(answer, reply, state))));
}

// A turn that ordered a panel unfolds to what that showed.
function turnOf(heading, reasons, panel, open) {
  if (!panel) return [element("p", "turn", heading), reasons];
  return [Object.assign(element("details", "turn", element("summary", "", heading), reasons, element("p", "panel", panel)), { open })];
}

function choicesOf(choices) {
  const list = element("ol", "choices", ...choices.map(([choice, share]) =>
    element("li", "", choice, share !== null && element("span", "probability", share.toFixed(3)))));
  return choices.length > MOST_LISTED ? element("details", "turn", element("summary", "", counted(choices.length, "choice")), list) : list;
}

function reasonsOf(answer, reply, state) {
  // An invalid reply is shown whole, since its form is what went wrong. A bare word or letter adds nothing.
  const reasons = (answer === "invalid" ? reply : rationaleOf(reply)).trim();
  const adds = answer === "invalid" || (reasons.length > 1 && reasons.toLowerCase() !== answer);
  return !state.brief && reasons && adds && element("p", "rationale", reasons);
}

function rationaleOf(reply) {
  try {
    const { rationale } = JSON.parse(reply);
    return typeof rationale === "string" ? rationale : reply;
  } catch {
    return reply;
  }
}

// How far apart the records' values lie, in spreads of the cohort. It is 0 where that does not matter.
function gapOf({ low, high }, place, columns) {
  const texts = distinct(columns.map(({ values }) => values[place]).filter(Boolean));
  if (texts.length < 2) return 0;
  const [least, most] = [Math.min(...texts), Math.max(...texts)];
  if (Number.isNaN(least)) return 1; // words, such as yes and no
  const bothNormal = (low ?? high) !== null && least >= (low ?? -Infinity) && most <= (high ?? Infinity);
  const gap = (most - least) / index.spreads[place];
  return gap > 1 && !bothNormal ? gap : 0;
}

function drawRecord(open, columns, state) {
  const edited = isEdited(columns);
  const measurements = index.groups.flatMap(([, group]) => group);
  const gaps = new Map(measurements.flatMap((each) => each.places.map(([, place]) => [place, gapOf(each, place, columns)])));
  const isMarked = (place, { values }) => (edited ? values[place] !== columns[0].values[place] : gaps.get(place) > 0);
  const differs = (place) => columns.some((column) => isMarked(place, column));
  const largest = ({ places }) => Math.max(...places.map(([, place]) => gaps.get(place)));
  const byGap = measurementsWhere(differs).toSorted((a, b) => largest(b) - largest(a));
  // Whether a drug was given is shown in its dose's place.
  const givenColumns = new Map(measurements.map(({ places, given }) => [places[0]?.[1], given]));
  const ranks = (place) => open.topics.flatMap(({ title, top }) => {
    const rank = top.findIndex((name) => name === index.features[place] || name === givenColumns.get(place)) + 1;
    return rank ? [`rank ${rank} for ${title}`] : [];
  });
  const [several, ranked] = [columns.length > 1, open.topics.some(({ top }) => top.length)];
  const onlyMarked = state.differs && several;
  const isShown = ({ places }) => places.some(([, place]) =>
    (!onlyMarked || differs(place)) &&
    (state.top && ranked ? ranks(place).length : columns.some(({ values }) => values[place])));

  function cells({ places }, column) {
    const slots = places[0][0] ? STATISTICS.map((word) => places.find(([its]) => its === word)) : [places[0]];
    return slots.map((slot, at) => {
      const cell = element("td", at ? "" : "opens");
      if (slots.length === 1) Object.assign(cell, { colSpan: STATISTICS.length, className: "opens single" });
      if (!slot) return cell;
      const [, place] = slot;
      cell.append(element(isMarked(place, column) ? "mark" : "span", ranks(place).length ? "top" : "", column.values[place]));
      return Object.assign(cell, { title: [index.features[place], ...ranks(place)].join(", ") });
    });
  }

  const across = (tag, ...children) => Object.assign(element(tag, "", ...children), { colSpan: 1 + columns.length * STATISTICS.length });
  const bodies = (onlyMarked ? [["", byGap]] : index.groups).flatMap(([heading, group]) => {
    const rows = group.filter(isShown).map((each) => {
      const note = [each.unit, each.reference && `normal ${each.reference}`].filter(Boolean).join(" · ");
      const name = Object.assign(element("th", "", each.display, " ", element("small", "", note)), { scope: "row" });
      const row = element("tr", "", name, ...columns.flatMap((column) => cells(each, column)));
      if (!onlyMarked) row.dataset.place = each.places[0][1];
      return row;
    });
    const title = heading && element("tr", "group", across("td", element("b", "", heading)));
    return rows.length ? [element("tbody", "", title, ...rows)] : [];
  });
  if (!bodies.length) bodies.push(element("tbody", "", element("tr", "group", across("td", element("b", "absent", "No such value.")))));
  const patients = columns.map(({ patient, stay_id }) =>
    Object.assign(element("th", "opens", element("div", "", patient, element("small", "", `stay ${stay_id}`))), { colSpan: STATISTICS.length }));
  const words = columns.flatMap(() => STATISTICS.map((word, at) => element("th", at ? "" : "opens", word)));
  const corner = Object.assign(element("th", "corner", "Measurement"), { rowSpan: 2 });
  byId("record").replaceChildren(element("thead", "", element("tr", "", corner, ...patients), element("tr", "statistics", ...words)), ...bodies);
  byId("record").style.setProperty("--records", columns.length);
  byId("record").classList.toggle("edited", edited);

  byId("differing").hidden = !several;
  byId("ranked").hidden = !ranked;
  byId("differs-name").textContent = edited ? "Only what was edited" : "Only what differs, largest first";
  const leftOut = measurementsWhere((place) => columns.every(({ edits }) => edits[index.features[place]] === null));
  byId("largest").hidden = edited || !several;
  byId("largest").replaceChildren(element("b", "", "Largest differences: "), byGap.slice(0, MOST_NAMED).map((each) => each.display).join(" · ") || "none by that margin");
  byId("legend").replaceChildren(element("span", "",
    several && element("mark", edited ? "edit" : "", "Marked"),
    several && (edited ? " values were edited, against the first record. " : " values are other words, or lie further apart than the cohort’s interquartile range (its standard deviation where that is 0) and are not both normal. "),
    ranked && element("span", "top", "Underlined"),
    ranked && " values are the top features, which set the distance. ",
    leftOut.length > 0 && `Left out of each: ${leftOut.map((each) => each.display).join(", ")}. `,
    "A dash is not measured. This is the whole record: the prompt shows what a run saw of it.",
    several && element("b", "sideways", " Scroll sideways for the other ", columns.length > 2 ? "records →" : "record →")));
}

// Of ids that start alike, the shortest is the one that was given whole.
const itemStarting = (items, start) => items.filter((each) => each.item_id.toLowerCase().startsWith(start.toLowerCase()))
  .toSorted((a, b) => a.item_id.length - b.item_id.length)[0];

async function promptOf(open, items, state) {
  const named = [state.item, state.case, state.q].map((id) => id.trim().toLowerCase());
  const item = named.map((id) => id && itemStarting(items, id)).find(Boolean) ??
    items.find((each) => each.label || !open.byPatient) ?? items[0];
  const run = runNamed(state.prompt || state.run) ?? item.answers.find((each) => each.run.wording)?.run ?? index.runs[0];
  const answer = item.answers.find((each) => each.run === run);
  const without = (note) => ({ item, run, note, messages: [] });
  if (!run) return without("No run has answered yet. The command supmimic show prints an item’s prompt.");
  if (!answer) return without(`${run.name} ${outcomeOf(run, open) & ASKED ? "did not answer" : "was not asked"} this item.`);
  if (run.baseline) return without(`${run.name} is a baseline, and reads no prompt.`);
  if (!run.wording) return without(`${run.name} stored no template, so its prompts are not known.`);
  if (open.byPatient && !item.label) return without("Only the prompts of the patient’s own diagnoses are kept here. The command supmimic show prints any.");
  if (answer.prompt === null) return without(`The prompts of ${run.name} cannot be written again. ${run.wording.error ?? "The task has changed."}`);
  const note = {
    true: `✓ Exactly what was sent: it has the hash that the run stored (${run.wording.words}).`,
    false: "This is the run’s template on today’s record, and not what was sent: the run stored another hash.",
    null: `The run stored no hash to check it against (${run.wording.words}).`,
  }[answer.sent];
  return { item, run, note, messages: await messagesOf(answer.prompt), differs: answer.sent === false };
}

function drawPrompt(items, { item, run, note, messages, differs }) {
  const crossed = distinct(items.map((each) => each.topic)).length > 1;
  byId("item").replaceChildren(...items.map((each) =>
    new Option(`${crossed ? `Stay ${each.stay_id}, ${each.topic.title}` : each.side} · ${each.item_id}`, each.item_id)));
  byId("item").value = item.item_id;
  byId("prompt").value = run?.name ?? "";
  byId("proof").className = differs ? "notice" : "caption";
  byId("proof").replaceChildren(`Item ${item.item_id}. `, note);
  byId("messages").hidden = !messages.length;
  byId("messages").replaceChildren(...messages.flatMap(({ role, content }, at) => [at ? "\n\n" : "", element("b", "", `[${role}]`), `\n${content}`]));
}
