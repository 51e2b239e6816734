"""`explain`: which evidence moves a model's answer about one diagnosis."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from supmimic._util.hashes import digest
from supmimic._util.progress import say
from supmimic.diagnoses import Eligibility
from supmimic.engines import Model
from supmimic.engines.model import OwnCode
from supmimic.errors import SupmimicError, did_you_mean, joined
from supmimic.prompts import load_template, questions_of
from supmimic.reports import publish_study
from supmimic.reports.results import SIGNIFICANCE
from supmimic.runs.baselines import FOREST
from supmimic.runs.evaluation import answers_of, open_solver
from supmimic.runs.recorder import slug_of, usual_name
from supmimic.runs.solvers import Solver
from supmimic.stats.bootstrap import Interval
from supmimic.stats.grading import SAID, VALID
from supmimic.stats.tests import cluster_difference, holm
from supmimic.store import Benchmark, Study, StudyTable, open_benchmark, study_table
from supmimic.tables import name_key
from supmimic.tasks import Item, Panels, Row, edits_text, item_table, new_id

LATER = "Readings after the first"
LATER_STATISTICS = ("last", "min", "max", "avg")
FEWEST = 3  # patients of each label
CANDIDATES = 2000  # look-alikes of each label, at most
# Of the largest move: what counts as using some evidence, and what as not reading it at all.
MINOR, NOTHING = 0.2, 0.02
MOVES = {
    "hidden": "Move of P(yes) when hidden",
    "swapped": "When swapped",
    "followed": "Follows the swap",
}


class Evidence(NamedTuple):
    """A part of the record."""

    name: str
    own: set[str]  # its features
    gone: set[str]  # those, and all that is derived from them


def explain(
    bench: str | Path | Benchmark,
    model: str | Model | OwnCode,
    *,
    diagnosis: str,
    name: str | None = None,
    limit: int = 40,
    mode: str = "score",
    template: str | Path | None = None,
    base_url: str | None = None,
    allow_remote: bool = False,
    options: Mapping[str, Any] | None = None,
    dry_run: bool = False,
) -> Study:
    """Hide or swap each panel of the record, and see how far a model's answer moves.

    The same command resumes.

    Args:
        bench: The benchmark folder.
        model: As for `evaluate`.
        diagnosis: Its code, or enough of its title. Only its items are asked.
        name: The name of the study, in BENCH/studies. Default: from the model and diagnosis.
        limit: Ask about at most this many patients, half of them with the diagnosis.
        mode: score: one token's probabilities. reason: a rationale in JSON.
        template: The prompt: compact (the default), findings, paper, or a file.
        base_url: The server of an openai/ model.
        allow_remote: Let restricted records go to another host.
        options: Options for the engine.
        dry_run: Count the questions and tokens. Ask nothing, and store no study.

    Returns:
        The study. Its tables `panels` and `measurements` have the model beside the forest.

    Example:
        >>> code = supmimic.open_benchmark("bench").diagnoses["diagnosis_id"][0]
        >>> study = supmimic.explain("bench", "baseline/coin", diagnosis=code, dry_run=True)
        >>> study.title.startswith("Explanation")
        True
    """
    benchmark = open_benchmark(bench)
    code, title = _diagnosis(benchmark, diagnosis)
    model = Model.of(model, options=options, base_url=base_url, allow_remote=allow_remote)
    solver = open_solver(benchmark, model, mode=mode, template=template)
    if solver.mode == "likelihood":
        raise SupmimicError("explain needs a probability of yes. Use --mode score or reason.")
    label = Path(solver.model).name
    view = Path(template or "").stem
    name = name or slug_of("explain", usual_name(solver.model, solver.mode, view), title)
    folder, editor = benchmark.layout.study(name), _Editor(benchmark, code, title, limit)
    study = Study(
        title=f"Explanation: {label} on {title}",
        name=name,
        fingerprint=benchmark.fingerprint,
        build_hash=benchmark.manifest.build_hash(),
    )
    panels = editor.panels()
    if editor.later and not load_template(template).hours:  # which cannot cut such an edit
        panels.append(Evidence(LATER, editor.later, editor.later))
    items = editor.items(panels)
    attempts = solver.attempts(items)
    count = len({each.prompt_hash or each.question for each in attempts})
    tokens = sum(n for kind, n in solver.count_tokens(attempts).items() if "longest" not in kind)
    forecast = f"The panels take {count:,} questions"
    forecast += f", of about {tokens:,} tokens" if tokens else ""
    if dry_run:
        return study.model_copy(update={"notes": [f"{forecast}."]})
    say(f"{forecast}.")

    journal = benchmark.layout.journal / name
    solvers = {label: solver}
    if solver.model != FOREST:
        solvers["Random forest"] = open_solver(benchmark, Model(FOREST))
    with closing(solver):
        moves = editor.moves(items, solvers, journal)
        if not moves.filter(model=label)["hidden"].count():
            raise SupmimicError(f"{label} gave no valid answer to a question of yes or no.")
        used = _used(moves.filter(pl.col("evidence") != LATER, model=label))
        # One panel's values are asked about one by one.
        values = editor.measurements(used[0]) if used else []
        details = editor.moves(editor.items(values), solvers, journal) if values else moves.clear()
    study.tables = [
        _table("panels", "By panel", moves),
        *([_table("measurements", f"Within “{used[0]}”", details)] if values else []),
    ]
    repeated = {each.name for each in values if each.own & editor.later}
    study.findings = list(_findings(label, title, moves, details, repeated))
    study.notes = [*study.findings, "The forest reads the whole record, whatever the template."]
    return publish_study(study, folder, benchmark)


class _Editor:
    """Some patients of a diagnosis's items, and their records with evidence hidden or swapped."""

    def __init__(self, benchmark: Benchmark, code: str, title: str, limit: int) -> None:
        from supmimic.mining.distance import Scales  # numba is slow to import
        from supmimic.mining.ranking import encode

        own = benchmark.items.filter(diagnosis_id=code)
        own = own.filter([each.plain for each in questions_of(own)])
        own = own.unique("stay_id", keep="first", maintain_order=True)
        own = own.sort(pl.Series([digest("explain", stay) for stay in own["stay_id"]]))
        count = min(limit // 2, *(own.filter(label=label).height for label in (True, False)))
        if count < FEWEST:
            raise SupmimicError(
                f"explain needs {FEWEST} patients with {title} and {FEWEST} without. Raise "
                "--limit, or build with a larger grid.per_diagnosis or pairs.per_task."
            )
        self._asked = own.group_by("label", maintain_order=True).head(count)
        self._benchmark, self._code = benchmark, code
        self._panels, self._columns = Panels(benchmark.columns), benchmark.columns
        repeated = self._columns.filter(pl.col("statistic").eq("first").any().over("concept"))
        repeated = repeated.filter(pl.col("statistic").is_in(["first", *LATER_STATISTICS]))
        self.later = set(repeated.remove(statistic="first")["feature"])
        self._series = [  # for each concept, its columns by statistic
            dict(each["statistic", "feature"].rows()) for each in repeated.partition_by("concept")
        ]

        eligibility = Eligibility(benchmark.tables, benchmark.settings)
        self._encoded = encode(benchmark.features, self._columns, eligibility.in_train)
        self._scales = Scales(self._encoded, benchmark.settings.distance)
        positives, negatives = eligibility.to_ask_about(code)
        self._donors = {True: negatives[:CANDIDATES], False: positives[:CANDIDATES]}
        self._top = benchmark.top_features.filter(diagnosis_id=code)["feature"].to_list()

    def panels(self) -> list[Evidence]:
        return [self._evidence(n or "Record", own) for n, own in self._panels.concepts.items()]

    def measurements(self, panel: str) -> list[Evidence]:
        concepts = self._panels.concepts.get(panel) or self._panels.concepts[""]
        named = self._columns.unique("concept", keep="first", maintain_order=True)
        return [
            self._evidence(n, {c}) for c, n in named["concept", "display"].rows() if c in concepts
        ]

    def items(self, parts: list[Evidence]) -> pl.DataFrame:
        """With `evidence`, and as its `role` how that is changed. The real records have neither."""
        rows = self._encoded.rows(self._asked["stay_id"]).tolist()
        asked = self._asked["task", "stay_id", "label"].rows()
        edits: list[tuple[str | None, str | None, list[str | None]]] = []
        edits.append((None, None, [None] * len(rows)))
        for part in parts:
            swaps = zip(rows, self._look_alikes(part, rows), strict=True)
            edits.append((part.name, "hidden", [self._edit(part, row) for row in rows]))
            edits.append((part.name, "swapped", [self._edit(part, *swap) for swap in swaps]))
        items = [
            Item(new_id(at, stay), task, self._code, stay, label, edits=text, role=role)
            for at, (_, role, texts) in enumerate(edits)
            for (task, stay, label), text in zip(asked, texts, strict=True)
        ]
        return item_table(items).with_columns(
            evidence=pl.Series([name for name, *_ in edits for _ in rows], dtype=pl.String)
        )

    def moves(
        self, items: pl.DataFrame, solvers: Mapping[str, Solver], journal: Path
    ) -> pl.DataFrame:
        """A row for each `model`, `evidence` and patient, with the columns of `MOVES`."""
        others = self._benchmark.layout.journals()
        answers = pl.concat(
            items.join(
                answers_of(solver, items, journal, others), "item_id", maintain_order="left"
            ).select("evidence", "role", "stay_id", "label", model=pl.lit(label), p=_BELIEF)
            for label, solver in solvers.items()
        )
        real = pl.col("p").filter(pl.col("role").is_null()).first().over("model", "stay_id")
        moved = answers.with_columns(p=pl.col("p") - real).drop_nulls("role")
        return moved.pivot("role", values="p").with_columns(
            pl.col("hidden", "swapped").abs(),
            followed=pl.when("label").then(-1).otherwise(1) * pl.col("swapped"),
        )

    def _evidence(self, name: str, concepts: set[str]) -> Evidence:
        features = self._panels.features
        return Evidence(name, features(concepts), features(self._panels.with_derived(concepts)))

    def _look_alikes(self, part: Evidence, rows: list[int]) -> Iterator[int]:
        """None serves twice while another is left, so that the patients stay independent."""
        rest = [name for name in self._top if name not in part.gone] or self._top
        space, uses = self._scales.space(rest), np.zeros(len(self._encoded.stay_ids))
        for row, label in zip(rows, self._asked["label"], strict=True):
            donors = self._donors[label]
            donor = donors[np.argmin(uses[donors] + space.between(donors, np.array([row])) / 2)]
            uses[donor] += 1
            yield int(donor)

    def _edit(self, part: Evidence, row: int, donor: int | None = None) -> str | None:
        features = self._benchmark.features
        old = features.row(row, named=True)
        theirs = {} if donor is None else features.row(donor, named=True)
        new = dict.fromkeys(part.gone) | {name: theirs.get(name) for name in part.own}
        if part.name == LATER:
            new = dict(self._after_the_first(old, theirs))
        changes = {name: value for name, value in new.items() if value != old[name]}
        is_theirs = theirs and part.name != LATER
        return edits_text(changes, theirs["stay_id"] if is_theirs else None) if changes else None

    def _after_the_first(self, old: Row, theirs: Row) -> Iterator[tuple[str, Any]]:
        """The patient's first reading, and then the donor's readings or none."""
        for names in self._series:
            if (first := old[names["first"]]) is not None:
                for statistic in names.keys() - {"first"}:
                    name = names[statistic]
                    value = first if theirs.get(name) is None else theirs[name]
                    extreme: Any = {"min": min, "max": max}.get(statistic)
                    yield name, extreme(first, value) if extreme else value


# Without a probability, the answer stands in.
_BELIEF = pl.when(VALID).then(pl.coalesce("p_yes", (SAID + 1) / 2))


def _diagnosis(benchmark: Benchmark, written: str) -> tuple[str, str]:
    known, key = benchmark.diagnoses["diagnosis_id", "title"].rows(), name_key(written)
    spellings = {each: [*map(name_key, (*each, each[0].partition(":")[2]))] for each in known}
    found = [each for each in known if key in spellings[each]]
    found = found or [each for each in known if key and key in spellings[each][1]]
    if len(found) != 1:
        titles = [f"{title} ({code})" for code, title in found or known]
        fault = "names several diagnoses" if found else "is no diagnosis of this benchmark"
        hint = "" if found else did_you_mean(written, [title for _, title in known])
        raise SupmimicError(f"'{written}' {fault}.{hint} Give one of: {'; '.join(titles[:50])}.")
    return found[0]


def _table(name: str, title: str, moves: pl.DataFrame) -> StudyTable:
    """The evidence that moves the model most comes first."""
    sizes = _sizes(moves.filter(model=moves["model"][0]))
    rows: list[Row] = []
    for evidence in sizes:
        for (model,), own in moves.filter(evidence=evidence).group_by("model", maintain_order=True):
            row: Row = {"evidence": evidence, "model": str(model)}
            for kind in MOVES:
                value, low, high = cluster_difference(own[kind].to_numpy())[0]
                low = low if kind == "followed" or low is None else max(low, 0.0)
                row |= Interval(value, low, high).cells(kind)
            rows.append(row | {"patients": own["hidden"].count()})
    panels = {heading: [kind] for kind, heading in MOVES.items()}
    return study_table(
        "moves", rows, table=name, heading=title, patient_counts=["patients"], panels=panels
    )


def _by_evidence(moves: pl.DataFrame) -> dict[str, np.ndarray]:
    """Each patient's mean of the two moves."""
    both = moves.group_by("evidence", maintain_order=True).agg(
        pl.mean_horizontal("hidden", "swapped")
    )
    return {evidence: np.array(values, float) for evidence, values in both.rows()}


def _sizes(moves: pl.DataFrame) -> dict[str, float]:
    sizes = {name: float(np.nan_to_num(each).mean()) for name, each in _by_evidence(moves).items()}
    return dict(sorted(sizes.items(), key=lambda each: -each[1]))


def _used(moves: pl.DataFrame) -> list[str]:
    """From the most used down to what moves the answer a minor part of that."""
    sizes = _sizes(moves)
    return [name for name, size in sizes.items() if size > MINOR * max(sizes.values())]


def _followed(moves: pl.DataFrame) -> str:
    """The leading three of those whose swap it follows beyond chance, after Holm's correction."""
    tests = [
        (name, *cluster_difference(moves.filter(evidence=name)["followed"].to_numpy()))
        for name in _sizes(moves)
    ]
    corrected = zip(tests, holm([p for *_, p in tests]), strict=True)
    shown = [
        name for (name, mean, _), p in corrected if mean.side() > 0 and (p or 0) < SIGNIFICANCE
    ]
    return joined(shown[:3])


def _stands_alone(moves: pl.DataFrame) -> bool:
    """Whether all other evidence is shown to be minor. All must hold, so no test is corrected."""
    each = _by_evidence(moves)
    top, *others = (each[name] for name in _sizes(moves))
    return all(cluster_difference(MINOR * top - other)[0].side() > 0 for other in others)


def _findings(
    label: str, title: str, moves: pl.DataFrame, details: pl.DataFrame, repeated: set[str]
) -> Iterator[str]:
    """`repeated` are the measurements of `details` that have readings after the first."""
    own, details = moves.filter(model=label), details.filter(model=label)
    panels, others = (each.remove(evidence=LATER) for each in (own, moves.remove(model=label)))
    if not (used := _used(panels)):
        yield f"No panel moves the answers of {label} about {title}: it ignores the record."
        return
    values, forest = _used(details), _followed(others)
    if values and _stands_alone(panels) and _stands_alone(details):
        said = f"reads only {values[0]}: all else moves it under a fifth as far"
    elif followed := _followed(panels):
        said = f"follows {followed}"
    else:
        said = "is not shown to follow any panel towards the right answer"
    yield f"For {title}, {label} {said}." + f" The forest follows {forest}." * bool(forest)
    sizes = _sizes(own)
    if values and values[0] in repeated and sizes.get(LATER, 1) < NOTHING * sizes[used[0]]:
        yield f"For {title}, {label} reads only the first reading: later ones do not move it."
