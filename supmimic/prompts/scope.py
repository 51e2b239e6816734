"""What a template shows of a benchmark: which measurements, in which order, and in what words."""

from collections.abc import Set
from functools import lru_cache
from typing import TYPE_CHECKING

import polars as pl
from polars import selectors

from supmimic.errors import SupmimicError
from supmimic.prompts.measurements import (
    Groups,
    Row,
    concepts_named,
    measurement_groups,
    only_columns,
    shuffled,
)
from supmimic.prompts.records import Record
from supmimic.prompts.templates import STYLE_WORDS, Template
from supmimic.prompts.views import LEGENDS, VIEWS, listing_rules, never_listed
from supmimic.store import Benchmark
from supmimic.store.edits import edited
from supmimic.store.schemas import with_optional_columns
from supmimic.tasks import Panels, read_edits

if TYPE_CHECKING:
    from supmimic.store.readings import Readings

TIMELESS_VIEWS = ("table", *STYLE_WORDS)  # none of which reads the readings
# Without the misleading evidence there is no trap, and holding firm is no merit.
EVIDENCE = ("concepts", "confounding_concepts", "misleading_concepts")
MAY_HAVE_BEEN_GIVEN = "A treatment may have been given unless the record says that it was not."


class Scope:
    """The records of one benchmark under one template. `origin` names that in messages."""

    def __init__(self, benchmark: Benchmark, template: Template, origin: object) -> None:
        if template.style not in VIEWS:  # as in the stored template of a run
            raise SupmimicError(
                f"The view '{template.style}' comes from a plugin. Add its file with --plugin."
            )
        self._benchmark, self._template = benchmark, template
        self._readings: Readings | None = None
        self.hours = template.hours or benchmark.settings.window.end_hours
        topics = benchmark.topics.to_dicts()
        self._evidence = {
            topic["diagnosis_id"]: {name for key in EVIDENCE for name in topic.get(key) or ()}
            for topic in topics
        }
        evidence = set().union(*self._evidence.values()) - listing_rules().always
        evidence |= {name for topic in topics for name in topic.get("concepts") or ()}
        whole = measurement_groups(benchmark.columns, ranges=template.ranges, evidence=evidence)
        named = {
            name: concepts
            for written in template.hide
            for name, concepts in concepts_named(whole, written, origin).items()
        }
        self.hide = tuple(sorted(named))  # as the benchmark spells them
        chosen = set().union(*named.values())
        gone: set[str] = set()
        if chosen or template.hours:
            gone = (panels := Panels(benchmark.columns)).with_derived(chosen)
            gone |= self._of_whole_window(panels, origin) if template.hours else set()
        stored = "withheld" in benchmark.manifest.tables
        blanked = set(benchmark.table("withheld").columns if stored else ())
        self.groups: Groups = {}
        self.withheld: list[str] = []  # in words: a heading, where all under it is
        self.derived: list[str] = []  # the concepts that go although they were not named
        for heading, group in whole.items():
            hidden = [each for each in group if each.concept in gone]
            self.derived += [each.concept for each in hidden if each.concept not in chosen]
            blank = [each for each in group if not blanked.isdisjoint(each.features.values())]
            if kept := [each for each in group if each not in hidden and each not in blank]:
                self.groups[heading] = kept
            names = [each.display for each in group if each not in kept]
            if heading and not kept:
                names = [heading]
            elif heading and blank:  # a bare "COPD" would read as a diagnosis
                names = [f"the lines under {heading} for {', '.join(names)}"]
            self.withheld += names
        # Folders of earlier releases cannot tell an unknown treatment from one that was not given.
        self._tells_unknown = any(each.given for group in whole.values() for each in group)
        self.needs_legend = self._tells_unknown or bool(blanked)  # whatever the template's view
        if template.hide and not self.groups:
            raise SupmimicError(f"{origin}: hide leaves nothing of the record.")
        if template.ranges and not any(e.reference for g in self.groups.values() for e in g):
            raise SupmimicError(
                f"{origin}: ranges: nothing on show in {benchmark.path} has a reference range. "
                "An import takes them as normal_low and normal_high in its file of columns."
            )
        if template.order == "shuffled":
            self.groups = shuffled(self.groups, template.seed)
        self._top = _top_columns(benchmark, origin) if template.top_only else None
        self._of_diagnosis: dict[str, Groups] = {}

        numbers = selectors.float()
        self._features = benchmark.features.with_columns(pl.when(numbers.is_finite()).then(numbers))
        self._names = self._features.columns
        self._concepts = dict(benchmark.columns["feature", "concept"].rows())
        self._places = {stay_id: place for place, stay_id in enumerate(self._features["stay_id"])}
        self._row = lru_cache(maxsize=8)(self._read_row)  # one patient's questions come together
        self._texts: dict[tuple[int, str | None, str | None], str] = {}

    @property
    def readings_hash(self) -> str | None:
        """That of the benchmark's readings, once the view has read any."""
        return self._benchmark.manifest.readings_hash if self._readings else None

    def of(self, diagnosis_id: str | None) -> Groups:
        """What a question about this diagnosis shows."""
        if self._top is None or diagnosis_id is None:
            return self.groups
        if diagnosis_id not in self._of_diagnosis:
            self._of_diagnosis[diagnosis_id] = only_columns(
                self.groups, self._top.get(diagnosis_id, [])
            )
        return self._of_diagnosis[diagnosis_id]

    def text(self, stay_id: int, edits: str | None = None, about: str | None = None) -> str:
        """A record in the template's view. `about` matters only under `top_only`."""
        key = (stay_id, edits, about if self._top is not None else None)
        if key not in self._texts:
            view = VIEWS[self._template.style]
            self._texts[key] = view(self.of(about), self.record(stay_id, edits))
        return self._texts[key]

    def part(self, stay_id: int, edits: str | None, concepts: Set[str]) -> str:
        """The same of these concepts alone. It is empty if none of them has a value."""
        if not self.has_values(stay_id, edits, concepts):
            return ""
        kept = {h: [e for e in group if e.concept in concepts] for h, group in self.groups.items()}
        groups = {heading: group for heading, group in kept.items() if group}
        return VIEWS[self._template.style](groups, self.record(stay_id, edits))

    def has_values(self, stay_id: int, edits: str | None, concepts: Set[str]) -> bool:
        record = self.record(stay_id, edits)
        every = (each for group in self.groups.values() for each in group)
        return any(each.values(record) for each in every if each.concept in concepts)

    def legend(self) -> str:
        """What {view} stands for. It is the same for every item, so it gives no answer away."""
        template = self._template
        said = [LEGENDS.get(template.style, "")]
        if template.order == "shuffled":
            said.append("The order of the entries means nothing.")
        if template.ranges:
            said.append("Reference ranges are given where there is one.")
        if self.withheld:
            said.append(f"Withheld from every record, measured or not: {'; '.join(self.withheld)}.")
        left_out = never_listed() if template.style == "findings" else {}
        concepts = (
            each.concept for group in self.groups.values() for each in group if not each.is_evidence
        )
        if kinds := dict.fromkeys(left_out[name] for name in concepts if name in left_out):
            said.append(f"It leaves out {', '.join(kinds)}.")
        rest = "Anything else that" if self.withheld or kinds else "What"
        unknown = "not measured or not recorded" if self._tells_unknown else "not measured"
        if template.top_only:
            said.append(
                "Only a few columns, chosen for the diagnosis in question, are shown. What is not "
                "listed may still have been measured, and abnormal."
            )
        elif template.style == "findings":
            said.append(f"{rest} is not listed was about normal, absent, implied or unknown.")
        elif template.style in ("table", "json", "timeline"):
            said.append(f"{rest} is not listed was {unknown}.")
        if self._tells_unknown:
            said.append(MAY_HAVE_BEEN_GIVEN)
        # A column's name must not become a placeholder.
        return " ".join(filter(None, said)).replace("{", "(").replace("}", ")")

    def unanswerable(self) -> list[str]:
        """The topics whose evidence is not on show. It does not depend on which items are asked."""
        stored = {concept.lower() for concept in self._concepts.values()}
        found = []
        for name, evidence in self._evidence.items():
            if self._top is not None and name not in self._top:  # without a ranking, no record
                found.append(name)
            elif evidence:
                shown = {each.concept.lower() for group in self.of(name).values() for each in group}
                # Its answers hold for the whole window.
                is_cut = bool(self._template.hours)
                if is_cut or (stored & evidence) - shown or self._lacks_readings(name):
                    found.append(name)
        return found

    def _lacks_readings(self, topic: str) -> bool:
        """Whether the view asks for readings that the topic's edits have from no donor."""
        if self._template.style in TIMELESS_VIEWS:
            return False
        items = with_optional_columns(self._benchmark.items.filter(diagnosis_id=topic))
        for stay_id, edits in items["stay_id", "edits"].rows():
            record = self.record(stay_id, edits)
            VIEWS[self._template.style](self.of(topic), record)
            if record.lacked_readings:
                return True
        return False

    def record(self, stay_id: int, edits: str | None = None) -> Record:
        """A stay's values with these edits, as they stood at the template's hour."""
        values, donor = read_edits(edits)
        changed = {self._concepts.get(name, name) for name in values}
        record = Record(edited(self._row(stay_id), edits), self._stored, changed, donor)
        if self._template.hours:
            record.cut(self._template.hours)
        return record

    def _read_row(self, stay_id: int) -> Row:
        return dict(zip(self._names, self._features.row(self._places[stay_id]), strict=True))

    def _stored(self) -> "Readings":
        if self._readings is None:
            from supmimic.store.readings import Readings  # Arrow is slow to import

            benchmark = self._benchmark
            self._readings = Readings(benchmark.layout, benchmark.manifest.readings_hash)
        return self._readings

    def _of_whole_window(self, panels: Panels, origin: object) -> set[str]:
        """What is computed once from all hours, as a score is, and so cannot be shown earlier."""
        window = self._benchmark.settings.window
        if not window.start_hours < self.hours <= window.end_hours:
            raise SupmimicError(
                f"{origin}: hours must lie within the window of {self._benchmark.path}, which is "
                f"from hour {window.start_hours:g} to {window.end_hours:g}."
            )
        timed = self._stored().summaries.keys()
        return panels.with_derived(timed) - timed


def _top_columns(benchmark: Benchmark, origin: object) -> dict[str, list[str]]:
    if "rankings" not in benchmark.manifest.tables or benchmark.rankings.is_empty():
        raise SupmimicError(f"{origin}: top_only needs rankings, and {benchmark.path} has none.")
    top = benchmark.top_features
    return dict(top.group_by("diagnosis_id").agg("feature").iter_rows())
