"""Holds a rationale against the record, with no judge: what it passes over and what it makes up."""

import math
import re
import unicodedata
from collections.abc import Sequence

import polars as pl

from supmimic._util.definitions import read_toml, shipped
from supmimic.prompts import Prompter, Question, Template
from supmimic.store import Benchmark

# Not inside a word, as in SpO2 or CK-2. A comma may set off thousands.
NUMBER = r"(?<![\w.])(?<![^\W\d]-)(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?"
# These are about medicine or the model's own confidence, and do not quote the record.
NOT_A_CITATION = re.compile(
    r"(?:[<>≤≥]=?|\b(?:above|below|over|under|than|normal(?:ly)?|reference|threshold|cut-?off"
    r"|stage|type|grade|class|probability|likelihood|confidence)\b(?:\s(?:range|is|of|about))*:?)"
    rf"\s?\(?{NUMBER}(?:\s?(?:-|–|to)\s?[\d.]+)?|{NUMBER}[\s-]?(?:h|hours?|days?|fold|times)\b",
    re.IGNORECASE,
)
BOUNDS = ("normal_low", "normal_high")


class Evidence:
    def __init__(self, benchmark: Benchmark, template: Template | None = None) -> None:
        """`template` is the run's: a model neither passes over nor quotes what it was not shown."""
        self._prompter = Prompter(benchmark, template)
        self._titles = dict(benchmark.topics.select("diagnosis_id", "title").iter_rows())
        groups = self._prompter.scope.groups.values()
        shown = {name for group in groups for each in group for name in each.features.values()}
        ranged = benchmark.columns.filter(
            pl.col("feature").is_in(shown), pl.any_horizontal(pl.col(*BOUNDS).is_not_null())
        )
        self._telling = _telling_columns(benchmark, ranged)
        self._names = _name_patterns(benchmark.columns)

    def abnormal(self, question: Question, earlier: Sequence[str] = ()) -> list[str]:
        """The concepts that bear on the question and are outside their range, in either record."""
        records = [self._prompter.scope.record(question.stay_id, question.edits)]
        if question.other_stay_id is not None:
            records.append(self._prompter.scope.record(question.other_stay_id))
        unordered = self._prompter.orders.hidden(question, earlier)
        found = (
            concept
            for feature, concept, low, high in self._telling.get(question.diagnosis_id, [])
            if concept not in unordered
            for record in records
            if (value := record[feature]) is not None and (value < low or value > high)
        )
        return list(dict.fromkeys(found))

    def unmentioned(self, concepts: list[str], rationale: str) -> list[str]:
        text = unicodedata.normalize("NFKC", rationale)  # SpO₂
        return [concept for concept in concepts if not self._names[concept].search(text)]

    def unsupported(
        self, question: Question, rationale: str, earlier: Sequence[str] = ()
    ) -> list[str]:
        """The numbers cited that the model was not shown, even rounded, after `earlier` answers."""
        texts = [self._prompter.records(question), self._titles[question.diagnosis_id]]
        texts += question.choices or ()
        for answers in (earlier[: at + 1] for at in range(len(earlier))):
            if turn := question.follow_up(answers):
                asked = question._replace(edits=turn.edits or question.edits)
                records = self._prompter.shown(asked, answers).values()
                texts += [turn.text, *records, *(turn.choices or ())]
        known = {float(each.replace(",", "")) for each in re.findall(NUMBER, " ".join(texts))}
        cited = dict.fromkeys(re.findall(NUMBER, NOT_A_CITATION.sub(" ", rationale)))
        return [number for number in cited if not _is_among(number, known)]


def _is_among(number: str, known: set[float]) -> bool:
    value = float(number.replace(",", ""))
    # Counts are recorded in thousands, and often quoted in full.
    if value in known or (value >= 1000 and value / 1000 in known):
        return True
    half_step = 0.5 * 10 ** -len(number.partition(".")[2])
    return any(round(abs(reading - value), 9) <= half_step for reading in known)


def _telling_columns(
    benchmark: Benchmark, ranged: pl.DataFrame
) -> dict[str, list[tuple[str, str, float, float]]]:
    """Of `ranged`, a diagnosis's top K and those that decide a finding, with their bounds."""
    telling = benchmark.top_features.join(ranged, on="feature").sort("rank")
    if "concepts" in benchmark.topics:
        deciding = benchmark.topics.select("diagnosis_id", concept="concepts").explode("concept")
        deciding = deciding.join(ranged, on="concept", maintain_order="left_right")
        telling = pl.concat([telling, deciding], how="diagonal")
    low, high = pl.col("normal_low").fill_null(-math.inf), pl.col("normal_high").fill_null(math.inf)
    columns = telling.select("diagnosis_id", "feature", "concept", low, high)
    return columns.rows_by_key("diagnosis_id")


def _name_patterns(columns: pl.DataFrame) -> dict[str, re.Pattern[str]]:
    synonyms = read_toml(shipped("eval", "judging", "mentions.toml"))
    patterns = {}
    for concept, display in columns.select("concept", "display").unique().iter_rows():
        names = [concept.replace("_", " "), display.partition(" (")[0], *synonyms.get(concept, [])]
        # Singular or plural. "K" is potassium, but not in "K/uL".
        words = [re.escape(name.removesuffix("s")).replace(r"\*", r"\w*") for name in names]
        patterns[concept] = re.compile(rf"\b(?:{'|'.join(words)})s?(?!\w|/[uμm]L)", re.IGNORECASE)
    return patterns
