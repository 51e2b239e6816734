"""What the tasks about findings share: the choice of fair cases, and the scores by trap."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import polars as pl

from supmimic._util.hashes import random_stream
from supmimic.errors import SupmimicError
from supmimic.settings import Settings
from supmimic.stats.bootstrap import cells
from supmimic.stats.grading import CHOSEN, RIGHT, SICK, VALID, GradedAnswers, by_cluster, grade
from supmimic.store import Benchmark, StudyTable
from supmimic.tasks import findings
from supmimic.tasks.edits import Case, Editor, Swap, Version, left_out
from supmimic.tasks.findings import LATER, NEAR_MISS, TRAPS, UNCORRECTED, Catalogue, Cohort
from supmimic.tasks.tables import Panel, Plot, Row, Scored, Series, described
from supmimic.tasks.task import Item, Mined, Task

if TYPE_CHECKING:
    from supmimic.mining.anchors import Pool

THRESHOLD_LIMIT = 0.8  # of the items of a finding of several values
SPARE_COUPLES = 2  # that a finding may get beyond its share, to come under that limit
REPLACEMENTS = 2  # of its couples, before it only loses them
LEAST_FAULT = 0.1  # by which a trap's error rate must surely exceed that of plain records
# What the table of topics keeps of each finding.
DESCRIBED = ("title", "source", "values", "concepts", "confounding_concepts", "misleading_concepts")
VALUES = ("one", "two", "three or more")
TRAP = pl.col("trap")
QUESTION = "{record}\n\nDoes this record show {diagnosis}, at any time?"

Couple = tuple[Case, ...]  # two cases, whose real records have opposite answers
# A new couple for a finding, given how many each finding in play may still take of its share.
Search = Callable[[str, dict[str, int]], Couple | None]


class FindingTask(Task):
    """It asks whether a real or an edited record shows a finding."""

    topics = "findings"
    needs = "It needs a finding's labs, by the dictionary's names and units, in enough patients."
    wording = {
        "score": f"{QUESTION} Answer yes or no.",
        "reason": f'{QUESTION}\nReply with one JSON object: "rationale" (a few sentences that '
        'weigh the values for and against), "answer" ("yes" or "no") and "probability" (that the '
        "record shows it, from 0 to 1).",
    }
    by_finding: ClassVar[tuple[str, ...]]  # the metrics that are broken down; the first is drawn

    def swaps(self, name: str, catalogue: Catalogue) -> list[Swap]:
        """Those that each of a finding's cases makes."""
        raise NotImplementedError

    def search(self, editor: Editor) -> Search:
        raise NotImplementedError

    def items(self, editor: Editor, case: Case) -> Iterator[Item]:
        raise NotImplementedError

    def definition_files(self, settings: Settings) -> list[Path]:
        return findings.finding_files(settings)

    def side(self, label: bool | None, role: str | None) -> str:
        return f"{str(role).capitalize()}: {'shows it' if label else 'does not show it'}"

    def wanted(self, settings: Settings) -> int:
        return 0  # it asks about no diagnosis

    def mine_across(self, pool: "Pool") -> Mined:
        # A donor's values are shown too, so donors are test patients as well.
        features = pool.tables["features"].filter(pool.eligibility.in_test)
        mined = self.mine_among(features, pool.tables["columns"], pool.settings, pool.asked)
        if not (mined.items or pool.asked):
            reasons = "; ".join(f"{name}: {why}" for name, why in list(mined.skipped.items())[:5])
            raise SupmimicError(f"This source supports no finding ({reasons}; ...). Add a task.")
        return mined

    def mine_among(
        self,
        features: pl.DataFrame,
        columns: pl.DataFrame,
        settings: Settings,
        preferred: Sequence[int] = (),
    ) -> Mined:
        """Its items on any patients, who are the donors too. `preferred` stays are taken first."""
        cohort, catalogue = Cohort(features, columns), findings.load_catalogue(settings, columns)
        every, reasons = catalogue.findings, {}
        for name, finding in every.items():
            if lost := left_out([name], self.swaps(name, catalogue), catalogue) & finding.evidence:
                raise SupmimicError(
                    f"{settings.pairs.findings}, entry [{name}]: it needs {min(lost)}, which its "
                    "records would leave out. Take that out of `leave_out`, or choose misleading "
                    "evidence from panels that it does not derive from."
                )
            if reason := findings.why_unsupported(finding, cohort):
                reasons[name] = reason
        supported = {name: finding for name, finding in every.items() if name not in reasons}
        catalogue = catalogue.model_copy(update={"findings": supported})
        editor = Editor(catalogue, cohort, preferred, random_stream(settings.seed, self.name))
        cases, unfair = _fair_cases(editor, self.search(editor), settings.pairs.per_task)
        asked = {name for case in cases for name in case[0].answers}
        too_easy = f"one threshold would get over {THRESHOLD_LIMIT:.0%} of its {self.name} items"
        reasons = dict.fromkeys(unfair, too_easy) | reasons
        topics = [
            {"diagnosis_id": topic_of(name)} | {key: getattr(finding, key) for key in DESCRIBED}
            for name, finding in every.items()
            if name in asked
        ]
        skipped = {
            topic_of(name): reasons.get(name, f"too few patients for {self.name}")
            for name in every
            if name not in asked
        }
        items = [item for case in cases for item in self.items(editor, case)]
        return Mined(items, pl.DataFrame(topics) if topics else None, skipped)

    def claims(self, run: Scored) -> dict[str, bool]:
        """A trap is held against plain records with its answer, so that a bias is no such fault."""
        if "trap" not in run.graded.answers:
            return {}
        graded = _one_finding_a_case(run.graded)

        def falls_for(label: bool, *traps: int) -> bool:
            misled = pl.col("answer") == ("no" if label else "yes")
            trapped, plain = (
                graded.share(misled, self.asked & VALID & (label == SICK) & among)
                for among in (TRAP.is_in([TRAPS[each] for each in traps]), TRAP.is_null())
            )
            return (trapped - plain).interval().side(LEAST_FAULT) > 0

        neglect = "answers neglect a finding’s other values (a no gets a yes more often where one "
        neglect += "value alone points to it)"
        haste = "answers go by the first reading (a yes is missed more often where only a later "
        haste += "reading shows it)"
        return {
            f"In {self.label}, {neglect}": falls_for(False, NEAR_MISS, UNCORRECTED),
            f"In {self.label}, {haste}": falls_for(True, LATER),
        }

    def tables(self, benchmark: Benchmark, runs: Sequence[Scored]) -> list[StudyTable]:
        asked = benchmark.topics.join(
            benchmark.items.filter(self.asked), on="diagnosis_id", how="semi", maintain_order="left"
        )
        skipped = benchmark.skipped.filter(self.asked).select(
            finding="diagnosis_id",
            reason="reason",
            name=pl.col("diagnosis_id").str.strip_prefix("finding:").str.replace_all("_", " "),
            why=pl.col("reason").str.replace_all("_", " "),
        )
        drawn = self.by_finding[0]
        series = [Series(drawn, f"Needs {words}", {"values": words}) for words in VALUES]

        def table(kind: str, rows: list[Row], *plots: Plot, **fields: Any) -> StudyTable:
            name = f"{self.name}_{kind}"
            return described(
                f"finding_{kind}", rows, *plots, name=name, subject=self.label, **fields
            )

        by_values = [row for run in runs for row in self._by_values(run, asked)]
        by_trap = [row for run in runs for row in self._by_trap(run)]
        by_finding = [row for run in runs for row in self._by_finding(run, asked)]
        return [
            self.score_table(runs),
            table("values", by_values, Plot("dots", [Panel("", series, chance=0.5)])),
            table("traps", by_trap, patient_counts=["items"]),
            table("findings", by_finding, patient_counts=["cases"], csv_only=["finding"]),
            table("skipped", skipped.to_dicts(), csv_only=["finding", "reason"]),
        ]

    def methods(self, benchmark: Benchmark) -> list[str]:
        count = benchmark.items.filter(self.asked)["diagnosis_id"].n_unique()
        return [
            f"The {self.label} items ask about {count:,} finding{'s' * (count != 1)}, whose answer "
            "follows from the record by a fixed criterion, and not from a label."
        ]

    def _by_values(self, run: Scored, asked: pl.DataFrame) -> Iterator[Row]:
        whole = _one_finding_a_case(run.graded)
        groups = asked.group_by(pl.col("values").clip(upper_bound=3)).agg("diagnosis_id")
        for values, topics in groups.sort("values").iter_rows():
            graded = whole.where(pl.col("diagnosis_id").is_in(topics))
            if count := graded.answers["diagnosis_id"].n_unique():
                row: Row = {"run": run.label, "values": VALUES[values - 1], "findings": count}
                found = self.probability_metrics(graded) | self.answer_metrics(graded)
                yield row | cells(found, self.by_finding)

    def _by_trap(self, run: Scored) -> Iterator[Row]:
        graded = _one_finding_a_case(run.graded)
        answers = graded.answers
        for label, answer in {False: "no", True: "yes"}.items():
            for trap in TRAPS if "trap" in answers else ():
                among = self.asked & (label == SICK) & TRAP.eq_missing(trap)
                if count := answers.filter(among)["row"].n_unique():
                    row: Row = {"run": run.label, "trap": trap or "plain", "right_answer": answer}
                    share = graded.share(RIGHT, among)
                    yield row | {"items": count} | share.cells(self.accuracy)

    def _by_finding(self, run: Scored, asked: pl.DataFrame) -> list[Row]:
        scores = by_cluster({metric: run.estimates[metric] for metric in self.by_finding})
        cases = run.graded.cases(self.asked, self.size).group_by("diagnosis_id")
        return (
            asked.select("diagnosis_id", "title", "values")
            .join(cases.agg(cases=pl.n_unique("pair")), on="diagnosis_id", maintain_order="left")
            .join(scores, on="diagnosis_id", maintain_order="left")
            .select(pl.lit(run.label).alias("run"), pl.all())
            .rename({"diagnosis_id": "finding"})
            .to_dicts()
        )


def topic_of(name: str) -> str:
    return f"finding:{name}"


def trap_of(version: Version, name: str) -> str | None:
    return TRAPS[min(version.traps[name], NEAR_MISS)]


def _one_finding_a_case(graded: GradedAnswers) -> GradedAnswers:
    """For scores of single findings. Intervals still allow for the patients that they share."""
    items = graded.answers.unique("item_id").select(
        pl.selectors.by_name("item_id", "task", "diagnosis_id", "stay_id", "label"),
        pl.selectors.by_name("role", "trap", require_all=False),
        pl.concat_str("pair_id", "diagnosis_id").alias("pair_id"),
        pl.lit(graded.bootstrap.fixed).alias(CHOSEN),
    )
    return grade(items, graded.answers)[0]


def _fair_cases(editor: Editor, search: Search, per_finding: int) -> tuple[list[Case], list[str]]:
    """About `per_finding` cases of each finding, and the findings that lost some to the limit.

    One that is over the limit gets spare couples, and then loses its easiest until it is not.
    A user's own is asked however easy it is, and the audit says how easy.
    """
    # A finding of one value is easy, and gets half as many.
    shares = {
        name: max(1, per_finding // (2 if finding.values > 1 else 4))
        for name, finding in editor.findings.items()
    }
    # The rarest choose first.
    names = sorted(editor.findings, key=lambda name: editor.clear({name: True}).sum())
    couples: list[Couple] = []
    dropped: Counter[str] = Counter()
    spent: set[str] = set()

    def of(name: str) -> list[Couple]:
        return [couple for couple in couples if name in couple[0][0].answers]

    @cache
    def accuracy(name: str, *own: Couple) -> float:
        finding = editor.findings[name]
        checked = own and finding.values > 1 and findings.is_shipped(finding)
        return editor.threshold_accuracy(name, chain(*own)) if checked else 0

    while True:
        room = {
            name: shares[name] - len(of(name)) for name in names if dropped[name] <= REPLACEMENTS
        }
        room = {name: left for name, left in room.items() if left > -SPARE_COUPLES}
        over = [name for name in names if accuracy(name, *of(name)) > THRESHOLD_LIMIT]
        waiting = [name for name in room if name not in spent and (room[name] > 0 or name in over)]
        if waiting:
            name = max(waiting, key=room.__getitem__)
            if couple := search(name, room):
                couples.append(couple)
            else:
                spent.add(name)
        elif over:
            name, own = over[0], of(over[0])
            rests = [accuracy(name, *own[:at], *own[at + 1 :]) for at in range(len(own))]
            couples.remove(own[rests.index(min(rests))])
            editor.restart(chain(*couples))
            dropped[name] += 1
            spent.discard(name)
        else:
            return list(chain(*couples)), list(dropped)
