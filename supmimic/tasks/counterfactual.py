"""Counterfactual: a real record, an edit that flips a finding, and an edit that must not."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from supmimic._util.hashes import random_stream
from supmimic.errors import SupmimicError
from supmimic.settings import Settings
from supmimic.stats.bootstrap import Estimate, cells
from supmimic.stats.grading import RIGHT, SAID, SICK, VALID, GradedAnswers, by_cluster, in_order
from supmimic.store import Benchmark, StudyTable
from supmimic.store.edits import edits_text
from supmimic.tasks.edits import Case, Editor
from supmimic.tasks.findings import Cohort, finding_files, load_catalogue, why_unsupported
from supmimic.tasks.tables import Row, Scored
from supmimic.tasks.task import Item, Measure, Mined, Task, new_id

if TYPE_CHECKING:
    from supmimic.mining.anchors import Pool

ORIGINAL, FLIPPED, MISLEADING = "original", "flipped", "misleading"
ORDER, FLIP, HOLD = "counterfactual_order", "counterfactual_flip", "counterfactual_hold"
TRAP = "trap_rate"
SHOWN = (ORDER, FLIP, HOLD, TRAP)
# What the table of topics keeps of each finding.
DESCRIBED = ("title", "source", "values", "concepts", "confounding_concepts", "misleading_concepts")
ROLE = pl.col("role")
QUESTION = "{record}\n\nDoes this record show {diagnosis}, at any time?"


class Counterfactual(Task):
    name, label, size = "counterfactual", "Counterfactual", 3
    description = (
        "A finding that the record itself decides, asked of a real record, of the same with the "
        "deciding evidence swapped, and of the same with misleading evidence swapped in."
    )
    topics = "findings"
    needs = "It needs a finding's labs, by the dictionary's names and units, in enough patients."
    wording = {
        "score": f"{QUESTION} Answer yes or no.",
        "reason": f'{QUESTION}\nReply with one JSON object: "rationale" (a few sentences that '
        'weigh the values for and against), "answer" ("yes" or "no") and "probability" (that the '
        "record shows it, from 0 to 1).",
    }

    def definition_files(self, settings: Settings) -> list[Path]:
        return finding_files(settings)

    def mine_across(self, pool: "Pool") -> Mined:
        settings, columns = pool.settings, pool.tables["columns"]
        # A donor's values are shown too, so donors are test patients as well.
        cohort = Cohort(pool.tables["features"].filter(pool.eligibility.in_test), columns)
        catalogue = load_catalogue(settings, columns)
        wanted = max(1, settings.pairs.per_task // 2)
        items, topics, skipped = [], [], {}
        for name, finding in catalogue.findings.items():
            topic, editor = f"finding:{name}", Editor(finding, catalogue, cohort)
            if lost := editor.left_out & finding.evidence:
                raise SupmimicError(
                    f"{settings.pairs.findings}, entry [{name}]: it needs {min(lost)}, which its "
                    "records would leave out. Take that out of `leave_out`, or choose misleading "
                    "evidence from panels that it does not derive from."
                )
            if reason := why_unsupported(finding, cohort):
                skipped[topic] = reason
                continue
            random = random_stream(settings.seed, self.name, topic)
            if cases := editor.cases(wanted, pool.asked, random):
                items += [item for case in cases for item in self._items(topic, case)]
                topics.append({"diagnosis_id": topic} | {k: getattr(finding, k) for k in DESCRIBED})
            else:
                skipped[topic] = "too few patients"
        if not (items or pool.asked):
            reasons = "; ".join(f"{name}: {why}" for name, why in list(skipped.items())[:5])
            raise SupmimicError(f"This source supports no finding ({reasons}; ...). Add a task.")
        return Mined(items, pl.DataFrame(topics) if topics else None, skipped)

    def _items(self, topic: str, case: Case) -> list[Item]:
        asks = self.name, topic, case.stay_id
        items = []
        for role, changes in zip((ORIGINAL, FLIPPED, MISLEADING), case.changes, strict=True):
            label, edits = case.label != (role == FLIPPED), edits_text(changes) if changes else None
            item = Item(new_id(*asks, edits), *asks, label, new_id("pair", *asks))
            items.append(item._replace(edits=edits, role=role))
        return items

    def side(self, label: bool | None, role: str | None) -> str:
        return f"{str(role).capitalize()}: {'shows it' if label else 'does not show it'}"

    def wanted(self, settings: Settings) -> int:
        return 0  # it asks about no diagnosis

    def answer_metrics(self, graded: GradedAnswers) -> dict[str, Estimate]:
        original, flipped, misleading = (
            RIGHT.filter(ROLE.eq(role)).any() for role in (ORIGINAL, FLIPPED, MISLEADING)
        )
        shares = {
            FLIP: original & flipped,
            HOLD: original & misleading,
            TRAP: pl.when(original).then(~misleading),
        }
        return super().answer_metrics(graded) | graded.case_shares(shares, self.asked, self.size)

    def probability_metrics(self, graded: GradedAnswers) -> dict[str, Estimate]:
        """Unless both have a probability, the answers stand in, with an invalid one midway."""
        p_yes = pl.when(VALID).then("p_yes")
        in_words = SAID
        leads = [
            belief.filter(ROLE != MISLEADING, SICK).first()
            - belief.filter(ROLE != MISLEADING, ~SICK).first()
            for belief in (p_yes, in_words)
        ]
        return {ORDER: graded.case_share(in_order(pl.coalesce(leads)), self.asked, self.size)}

    def measures(self) -> dict[str, Measure]:
        return {
            ORDER: Measure(
                "Flips in order",
                "Cases whose probability moves the right way when the deciding evidence is "
                "swapped. A tie counts half. A yes is usually the sicker record, so this can be "
                "earned in part without the question.",
                0.5,
            ),
            FLIP: Measure("Flip", "The original and the flipped record both right.", 0.25),
            HOLD: Measure("Hold", "The original and the misleading record both right.", 0.25),
            TRAP: Measure(
                "Trap rate",
                "Wrong on the misleading record, among cases right on the original.",
                None,
                True,
            ),
        } | super().measures()

    def tables(self, benchmark: Benchmark, runs: Sequence[Scored]) -> list[StudyTable]:
        findings = benchmark.topics.join(
            benchmark.items.filter(self.asked), on="diagnosis_id", how="semi", maintain_order="left"
        )
        answered = [run for run in runs if self.name in run.graded.answers["task"]]
        skipped = benchmark.skipped.filter(self.asked).select(
            finding="diagnosis_id",
            reason="reason",
            name=pl.col("diagnosis_id").str.strip_prefix("finding:").str.replace_all("_", " "),
            why=pl.col("reason").str.replace_all("_", " "),
        )
        caption = "A rule that reads the record scores 1. The findings are model-labelled."
        return [
            self.score_table(runs, "Flipping and holding", caption),
            StudyTable(
                name="counterfactual_values",
                title="By how many values a finding needs",
                caption="A group with one finding has no interval over findings.",
                rows=[row for run in answered for row in self._by_values(run, findings)],
            ),
            StudyTable(
                name="counterfactual_findings",
                title="By finding",
                caption="Each row rests on few cases, so the best and worst owe much to chance.",
                rows=[row for run in answered for row in self._by_finding(run, findings)],
                patient_counts=["cases"],
                csv_only=["finding"],
            ),
            StudyTable(
                name="counterfactual_skipped",
                title="Findings that this source cannot support",
                rows=skipped.to_dicts(),
                csv_only=["finding", "reason"],
            ),
        ]

    def methods(self, benchmark: Benchmark) -> list[str]:
        count = benchmark.items.filter(self.asked)["diagnosis_id"].n_unique()
        return [
            f"Some ask about one of {count:,} finding{'s' * (count != 1)}, whose answer follows "
            "from the record by a fixed criterion, and not from a label."
        ]

    def _by_values(self, run: Scored, findings: pl.DataFrame) -> Iterator[Row]:
        groups = findings.group_by(pl.col("values").clip(upper_bound=3)).agg("diagnosis_id")
        for values, topics in groups.sort("values").iter_rows():
            graded = run.graded.where(pl.col("diagnosis_id").is_in(topics))
            if count := graded.answers["diagnosis_id"].n_unique():
                words = ("one", "two", "three or more")[values - 1]
                found = self.probability_metrics(graded) | self.answer_metrics(graded)
                yield {"run": run.label, "values": words, "findings": count, **cells(found, SHOWN)}

    def _by_finding(self, run: Scored, findings: pl.DataFrame) -> list[Row]:
        graded = run.graded
        scores = by_cluster({metric: run.estimates[metric] for metric in SHOWN})
        cases = graded.cases(self.asked, self.size).group_by("diagnosis_id")
        return (
            findings.select("diagnosis_id", "title", "values")
            .join(cases.agg(cases=pl.n_unique("pair")), on="diagnosis_id", maintain_order="left")
            .join(scores, on="diagnosis_id", maintain_order="left")
            .select(pl.lit(run.label).alias("run"), pl.all())
            .rename({"diagnosis_id": "finding"})
            .to_dicts()
        )


COUNTERFACTUAL = Counterfactual()
