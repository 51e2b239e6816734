// The page's data, unpacked when it is needed.

const PACKS_KEPT = 200;
const unpacked = new Map();
let index;

const byId = (id) => document.getElementById(id);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const distinct = (values) => [...new Set(values)];

// Whatever a user or a model wrote enters the page through append(), and so stays text.
function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children.filter(Boolean));
  return made;
}

function unpack(id) {
  if (!unpacked.has(id)) {
    if (unpacked.size >= PACKS_KEPT) unpacked.clear();
    const text = atob(byId(id).textContent);
    const bytes = new Uint8Array(text.length);
    for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
    const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"));
    unpacked.set(id, new Response(stream).json());
  }
  return unpacked.get(id);
}

async function rowOf(table, number) {
  return (await unpack(`${table}-${Math.floor(number / index.rows)}`))[number % index.rows];
}

const valuesOf = async (record) => (await rowOf("records", record)).values.split("\t");
const textOf = async (number) => (await rowOf("texts", number)).text;

// A prompt is a list of roles, each with the numbers of its message's pieces.
async function messagesOf(prompt) {
  return Promise.all(JSON.parse(await textOf(prompt)).map(async ([role, pieces]) =>
    ({ role, content: (await Promise.all(pieces.map(textOf))).join("") })));
}

function rowsOf(columns) {
  const names = Object.keys(columns);
  return columns[names[0]].map((_, number) => {
    const row = { number };
    for (const name of names) row[name] = columns[name][number];
    return row;
  });
}

async function openIndex() {
  index = await unpack("index");
  const items = rowsOf(index.items);
  for (const item of items) item.topic = index.topics[item.topic];
  index.cases = rowsOf(index.cases);
  for (const each of index.cases) {
    each.items = items.slice(each.first, each.first + each.size);
    each.byPatient = index.tasks[each.task].byPatient;
    // A patient who is asked about many diagnoses is listed under those that they have.
    each.topics = distinct(each.items.filter((item) => item.label || !each.byPatient).map((item) => item.topic));
  }
  index.hardSets = new Map(Object.entries(index.hardSets).map(([name, cases]) => [name, new Set(cases)]));
  // A baseline that always says yes is wrong on every pair, so baselines count only where nothing else ran.
  const models = index.runs.filter((run) => !run.baseline);
  index.models = models.length ? models : index.runs;
}

// An item with its record's values, its edits and every run's answers.
async function whole(item) {
  const [values, given] = await Promise.all([valuesOf(item.record), rowOf("answers", item.number)]);
  const answers = await Promise.all((given.run ?? []).map(async (run, at) => ({
    run: index.runs[run],
    answer: given.answer[at],
    odds: given.odds[at], // of yes, or how far the name's log-likelihood is above its mean
    likelihood: given.log_likelihood?.[at] ?? null,
    choices: (given.choices?.[at] ?? []).map((choice, place) => [choice, given.probabilities?.[at]?.[place] ?? null]),
    earlier: (given.earlier_answers?.[at] ?? []).map((answer, turn) => [answer, given.earlier_responses?.[at]?.[turn] ?? ""]),
    panels: await Promise.all((given.panels?.[at] ?? []).map(textOf)), // what each earlier answer showed
    prompt: given.prompt[at],
    sent: given.sent[at],
    reply: given.reply[at] === null ? "" : (await rowOf("replies", given.reply[at])).text,
  })));
  return { ...item, values, answers, truth: given.truth, edits: JSON.parse(given.edits ?? "{}") };
}
