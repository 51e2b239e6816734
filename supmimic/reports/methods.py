"""methods.md: how this benchmark was built and its runs were scored, for a paper."""

import re
from collections.abc import Iterator
from importlib.metadata import version

from supmimic.errors import joined, printable
from supmimic.prompts import view_in_words
from supmimic.prompts.templates import template_of
from supmimic.reports import conclusions, privacy, provenance
from supmimic.reports.results import SIGNIFICANCE, Entry, Results
from supmimic.settings import PROTOCOLS, load_settings
from supmimic.stats.bootstrap import RESAMPLES
from supmimic.stats.grading import DECLINED, YES_OR_NO
from supmimic.tasks import tasks_in

FILE = "methods.md"
MARKUP = re.compile(r"[\\`*\[\]<>&|~$@]|(?<![^\W_])_|_(?![^\W_])")
LABELS = {
    "discharge": "the diagnosis codes assigned to the admission at discharge",
    "stay": "the problems recorded during the ICU stay",
}
EXCLUSIONS = {
    "exclude_hidden": "No negative had a code beside which coders leave the diagnosis out.",
    "exclude_impossible": "No negative was of a sex or age that cannot have the diagnosis.",
    "exclude_history": "No record's history said that the patient had the diagnosis in question.",
    "needs_evidence": "A positive's record had the abnormal value or treatment that the diagnosis "
    "needs, where it needs one, and no code that was first recorded after the window counted. No "
    "negative had a value that defines the diagnosis, was recorded as admitted for it or, if it is "
    "chronic, had it in their history.",
}
RANGES = {"full": "full range", "robust": "range from the 1st to the 99th percentile"}
MODES = {
    "score": "In mode score, the probability of yes was read from the first token of the reply, "
    "as its share of the probability on yes and no.",
    "reason": "In mode reason, the model was asked for a rationale, an answer and a probability.",
    "likelihood": "In mode likelihood, the log-likelihood of a diagnosis's name stood in for its "
    "log-odds, and the model stated no answer.",
}


def methods_text(results: Results) -> str:
    benchmark = results.benchmark
    origin = provenance.origin(benchmark)
    release = benchmark.manifest.library_versions.get("supmimic") or version("supmimic")
    software = provenance.SOFTWARE.format(version=release)
    references = [software, provenance.METHOD, *origin.references]
    has_diagnoses = benchmark.diagnoses.height and not _taken_as_it_is(results)
    sentences = [
        *_origin(results, origin, release),
        *_cohort(results, origin),
        *((*_diagnoses(results), *_distance(results)) if has_diagnoses else ()),
        *_items(results),
        *_runs(results.stored),
        *_statistics(results),
    ]
    sections = {
        "Runs": [f"- {_run(entry, results)}" for entry in results.stored],
        "Settings": [] if _taken_as_it_is(results) else [_escaped(_settings(results))],
        "References": [f"{number}. {each}" for number, each in enumerate(references, 1)],
        "Before you publish": [
            f"- {_escaped(note)}" for note in (*conclusions.notices(results), origin.to_add) if note
        ],
    }
    parts = ["# Methods", " ".join(sentences)]
    parts += [f"## {title}\n\n" + "\n".join(lines) for title, lines in sections.items() if lines]
    return "\n\n".join(parts) + "\n"


def _taken_as_it_is(results: Results) -> bool:
    """Imported with its items, so that its settings only describe them."""
    manifest = results.benchmark.manifest
    return manifest.protocol == "authors" and not manifest.input_hashes.keys() - {"columns"}


def _origin(results: Results, origin: provenance.Origin, release: str) -> Iterator[str]:
    tool = f"supmimic {_escaped(release)} [1]"
    if _taken_as_it_is(results):
        yield (
            f"We imported a benchmark in the layout of SUP-MIMIC [2] into {tool}, and kept its "
            "cases and pairs as they were."
        )
        return
    numbers = ", ".join(str(number) for number, _ in enumerate(origin.references, 3))
    source = f"{origin.words} [{numbers}]" if numbers else origin.words
    yield f"We built the benchmark from {source}."
    yield f"We used {tool}, a rebuild of the method of SUP-MIMIC [2], under {_protocol(results)}."


def _protocol(results: Results) -> str:
    manifest = results.benchmark.manifest
    if manifest.protocol not in PROTOCOLS:
        return "the settings below"
    shipped = load_settings(manifest.protocol, patients=results.benchmark.patients).flat()
    changed = [name for name, value in manifest.settings.flat().items() if value != shipped[name]]
    changes = f" with changes to {joined(changed)}" if changed else ""
    return f"its {manifest.protocol} protocol{changes}"


def _cohort(results: Results, origin: provenance.Origin) -> Iterator[str]:
    benchmark = results.benchmark
    size = _patients(results, benchmark.patients)
    funnel = provenance.cohort_funnel(results).rows
    if origin.extracted and len(funnel) > 1:
        first = _patients(results, int(funnel[0]["remaining"] or 0))
        steps = "; ".join(str(row["step"]) for row in funnel[1:])
        yield f"Of {first} stays, {size} remained after these steps: {_escaped(steps)}."
    else:
        yield f"The cohort has {size} stays."
    features = f"Each was described by {benchmark.columns.height:,} features"
    if not origin.extracted:
        yield f"{features}."
        return
    window = benchmark.settings.window
    hours = f"{window.start_hours:g} to {window.end_hours:g}".replace("-", "−")
    yield f"{features}, from the window of {hours} hours around ICU admission."
    yield f"Labels were {LABELS[benchmark.manifest.label_kind]}."


def _diagnoses(results: Results) -> Iterator[str]:
    benchmark = results.benchmark
    rules = benchmark.settings.diagnoses
    kind = "codes" if rules.anchors == "any" else "diseases"
    passed = f"most frequent {kind} that had at least {rules.min_positives:,} positive patients"
    sentence = f"We kept the {benchmark.diagnoses.height:,} {passed} and passed the other filters"
    if rules.drop_top_share:
        sentence += f", after dropping the most frequent {100 * rules.drop_top_share:g}% of codes"
    if rules.include:
        sentence = f"We chose the diagnoses: {_escaped('; '.join(benchmark.diagnoses['title']))}"
    yield f"{sentence}."
    if (positives := benchmark.diagnoses["positives"].drop_nulls().to_list()) != []:
        low, high = (_patients(results, end(positives)) for end in (min, max))
        yield f"They had {low if low == high else f'from {low} to {high}'} positive patients each."
    if rules.negatives == "uncoded":
        yield "A negative was any patient without the exact code."
    elif benchmark.diagnoses["diagnosis_id"].str.starts_with("label:").all():
        yield "A negative was a patient without the label."
    else:
        yield (
            "A negative was coded in the same ICD edition, had no code of the disease's family, "
            "and did not meet its criteria where it has any."
        )
    yield from (sentence for rule, sentence in EXCLUSIONS.items() if getattr(rules, rule))
    if "withheld" in benchmark.manifest.tables:
        lines = benchmark.table("withheld").width - 1
        yield f"The lines of history that could name a diagnosis ({lines}) were in no record."
    if benchmark.diagnoses["diagnosis_id"].str.starts_with("family:").any():
        yield "A family of codes counted as one diagnosis, over both ICD editions."
    if "splits" in benchmark.manifest.tables:
        yield (
            f"We set {100 * benchmark.settings.split.train:g}% of the patients aside for training "
            "and development. Rankings and thresholds came from the training patients, and no "
            "question is about a patient who was set aside."
        )


def _distance(results: Results) -> Iterator[str]:
    benchmark = results.benchmark
    ranking, distance = benchmark.settings.ranking, benchmark.settings.distance
    top = min(ranking.top_k, benchmark.columns.height)
    once = ", each of another measurement," if distance.concepts_once else ""
    yield (
        f"For each diagnosis, a random forest ({ranking.trees:,} trees of depth at most "
        f"{ranking.max_depth}) ranked the features, and the top {top}{once} defined a distance "
        f"between patients, with each number scaled by its {RANGES[distance.range]}."
    )


def _items(results: Results) -> Iterator[str]:
    items = results.benchmark.items
    counts = {task: items.filter(task.asked).height for task in tasks_in(items)}
    # One masked count would follow from the others and the total.
    masked = results.restricted and any(map(privacy.is_small, counts.values()))
    tasks = []
    for task, count in counts.items():
        cases = f" in {count // task.size:,} {task.unit}" if task.size > 1 else ""
        size = "" if masked else f"{count:,} questions{cases}: "
        tasks.append(f"{task.label} ({size}{_clause(task.description)})")
    kind = "questions" if items["label"].has_nulls() else "yes-or-no questions"
    yield f"The benchmark has {items.height:,} {kind}: {joined(tasks)}."
    for scorer in () if _taken_as_it_is(results) else results.scorers:
        yield from scorer.methods(results.benchmark)


def _runs(entries: list[Entry]) -> Iterator[str]:
    if not entries:
        return
    models = {entry.info.model for entry in entries if not entry.baseline}
    baselines = {entry.info.model for entry in entries if entry.baseline}
    counts = {"model": len(models), "baseline": len(baselines)}
    kinds = [_counted(count, noun) for noun, count in counts.items() if count]
    yield f"We report {_counted(len(entries), 'run')} of {joined(kinds)}, as listed below."
    prompted = {entry.info.mode for entry in entries if entry.info.template}
    yield from (sentence for mode, sentence in MODES.items() if mode in prompted)
    if "score" in prompted and any("probabilities" in entry.run.answers for entry in entries):
        yield "Among other choices, each one's probability was read from its letter in that way."


def _statistics(results: Results) -> Iterator[str]:
    if not results.entries:
        return
    measure = results.measure
    yield f"The main metric was “{measure.heading}”: {_clause(measure.meaning)}."
    yield "Unless said above, an answer that named none of the choices counted as wrong."
    clusters = joined(list(results.topics))
    if results.benchmark.settings.diagnoses.include:
        yield "We took the diagnoses as fixed, and inferred over patients."
        clusters = "cases"
    has_own = any(each.is_linear for entry in results.entries for each in entry.estimates.values())
    unless = " and, unless said above," if has_own else ","
    yield (
        f"Intervals are 95%{unless} from "
        f"{RESAMPLES:,} bootstrap resamples of whole {clusters}, widened for patients that they "
        "share, and never narrower than exact binomial ones."
    )
    if tests := sum(each.p_holm is not None for each in results.ranking.comparisons.values()):
        yield (
            "Every two runs were compared on the questions that both had answered, with Holm’s "
            f"correction over {_counted(tests, 'paired comparison')}. Two were tied if their "
            f"corrected p-value was {SIGNIFICANCE} or more."
        )
    parts = [part for entry in results.entries for part in entry.parts.values()]
    if any(entry.members for entry in results.entries):
        yield "A model’s runs under several wordings were pooled as repeats, and ranked as one."
    if any(part.answers.filter(DECLINED & YES_OR_NO).height for part in parts):
        yield "“Cannot tell” to a yes-or-no question was not right, and had the probability 0.5."
    if len(results.rankings) > 1:
        yield "A run was ranked on each task that it answered whole, with a correction for each."


def _run(entry: Entry, results: Results) -> str:
    info = entry.info
    facts = [privacy.without_locations(info.model)]
    if info.revision and not info.revision.startswith("folder-"):
        facts.append(f"revision {privacy.without_locations(info.revision)}")
    if info.parameters:
        facts.append(f"{info.parameters:,} parameters")
    if info.mode == "imported":
        facts.append("answers imported from another tool")
    elif not entry.baseline:
        facts.append(f"mode {info.mode}")
    if info.template:
        facts.append(f"view: {view_in_words(template_of(info)).replace(';', ',')}")
    sampling = ("temperature", "max_tokens") if info.mode == "reason" else ()
    for key in ("dtype", "quantization", *sampling):
        if (value := info.decoding.get(key)) is not None:
            facts.append(f"{key} {value}")
    if info.repeats > 1:
        facts.append(f"{info.repeats} repeats")
    facts.append(f"{entry.answered:,} questions answered")
    unasked = results.benchmark.items.join(entry.run.items, on="task", how="anti")
    if skipped := [*(task.name for task in tasks_in(unasked)), *info.skipped_subjects]:
        facts.append(f"not asked {joined(skipped)}")
    return f"**{_escaped(entry.label)}**: {_escaped('; '.join(facts))}."


def _settings(results: Results) -> str:
    settings = provenance.public_settings(results.benchmark)
    listed = "; ".join(f"{name} = {value}" for name, value in settings.items())
    return f"{listed}. The benchmark's fingerprint is {results.benchmark.fingerprint}."


def _patients(results: Results, count: int) -> str:
    masked = results.restricted and privacy.is_small(count)
    return _escaped(privacy.MASK) if masked else f"{count:,}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _clause(sentences: str) -> str:
    """Sentences as parts of one. An abbreviation keeps its capitals."""
    text = sentences.rstrip(".").replace(". ", "; ")
    return _escaped(re.sub(r"(?:^|(?<=; ))[A-Z](?![A-Z])", lambda first: first[0].lower(), text))


def _escaped(text: str) -> str:
    return MARKUP.sub(r"\\\g<0>", printable(" ".join(text.split())))
