"""Choice: four patients and the same four diagnoses, of which each has one.

It takes one reply a patient and no probability, so it suits models that reason, and any server.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import polars as pl

from supmimic.settings import Settings
from supmimic.stats.bootstrap import ROUNDING_NOISE, Estimate
from supmimic.stats.grading import CANNOT_TELL, RIGHT, VALID, GradedAnswers
from supmimic.tasks.task import Item, Mined, Task, new_id

if TYPE_CHECKING:
    from supmimic.mining.anchors import Pool

VALUE = pl.col("value")
FULL_DIAGNOSES = 80  # more share out the cases of this many, so that the cost stops growing


class Choice(Task):
    name, label, size, chance = "choice", "Choice", 4, 0.25
    description = (
        "Four patients, who each have one of the same four diagnoses, and are asked which."
    )
    wording = "{record}\n\nWhich one will the {labels} include?"
    headline, abstention, picks_a_diagnosis = "acc_choice", CANNOT_TELL, True
    needs = (
        "It needs four diagnoses of which none contains another, each with a patient who is a "
        "negative for the other three. Raise diagnoses.count."
    )

    def mine_across(self, pool: "Pool") -> Mined:
        from supmimic.mining.lineups import LineupSearch  # scoring must not wait for numba

        share = min(1, FULL_DIAGNOSES / len(pool.diagnosis_ids))
        wanted = max(1, round(2 * pool.settings.pairs.per_task * share))
        titles = dict(pool.tables["diagnoses"]["diagnosis_id", "title"].rows())
        pool.lineups = pool.lineups or list(LineupSearch(pool, self.size, wanted).lineups())
        return Mined([item for lineup in pool.lineups for item in self.items(*lineup, titles)])

    def items(
        self, diagnosis_ids: Sequence[str], stay_ids: Sequence[int], titles: dict[str, str]
    ) -> list[Item]:
        """Each stay has the diagnosis in its place, so each letter is right once."""
        case = new_id("case", self.name, *diagnosis_ids, *stay_ids)
        choices = [*(titles[code] for code in diagnosis_ids), CANNOT_TELL]
        return [
            Item(new_id(case, stay), self.name, code, stay, titles[code], case, choices=choices)
            for code, stay in zip(diagnosis_ids, stay_ids, strict=True)
        ]

    def wanted(self, settings: Settings) -> int:
        return 0

    @property
    def case_accuracy(self) -> str:
        return self.accuracy

    def answer_metrics(self, graded: GradedAnswers) -> dict[str, Estimate]:
        undecided = pl.col("answer") == CANNOT_TELL
        decided = VALID & ~undecided
        # Marking an invalid answer wrong would move one that ignores the record off chance.
        credit = pl.when(decided).then(RIGHT).otherwise(self.chance)
        return {
            self.accuracy: self._share(graded, credit, self.asked),
            f"{self.name}_cannot_tell": self._share(graded, undecided, self.asked),
            f"{self.accuracy}_decided": self._share(graded, RIGHT, decided),
            f"{self.name}_invalid": self._share(graded, ~VALID, self.asked),
        }

    def _share(self, graded: GradedAnswers, value: pl.Expr, where: pl.Expr) -> Estimate:
        """Over whole cases, with an interval over them. A case counts for all of its diagnoses."""
        answers = graded.cases(self.asked, self.size).with_columns(
            value=pl.when(where).then(value.cast(pl.Float64))
        )
        if (share := answers.select(VALUE.mean()).item()) is None:
            return graded.bootstrap.undefined()
        # Its first patient stands for the case among the resamples.
        pulled = answers.with_columns(
            pull=(VALUE - share) / VALUE.count(), first=pl.min("stay_id").over("pair")
        ).drop_nulls("value")
        cases, patients, items = (
            pulled.group_by(unit).agg(pl.sum("pull")).sort(unit)
            for unit in ("first", "stay_id", "row")
        )
        own, joint, apart = (float(each["pull"].pow(2).sum()) for each in (cases, patients, items))
        # Two cases that share a patient go together, which widens the interval.
        wider = (1 + max(0, joint - apart) / own) ** 0.5 if own > ROUNDING_NOISE else 1
        in_cases = answers.select(
            "diagnosis_id", total=VALUE.sum().over("case"), count=VALUE.count().over("case")
        )
        by_diagnosis = in_cases.group_by("diagnosis_id").agg(pl.sum("total") / pl.sum("count"))
        pulls = wider * cases["pull"].to_numpy().round(12)
        return graded.bootstrap.of_patients(
            share, cases["first"].to_numpy(), pulls, dict(by_diagnosis.rows())
        )


CHOICE = Choice()
