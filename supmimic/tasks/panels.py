"""The panels of a record: what stands under one heading, and what would give it away."""

from collections.abc import Iterable

import polars as pl

from supmimic.dictionary import links, usual_name, with_derived


class Panels:
    """Those of a benchmark's `columns`. An imported table may have one, whose name is empty."""

    def __init__(self, columns: pl.DataFrame) -> None:
        self.concepts: dict[str, set[str]] = {}  # by heading
        for group, concept in columns["group", "concept"].rows():
            self.concepts.setdefault(heading_of(group), set()).add(concept)
        self.names = list(self.concepts)
        self._features = columns.group_by("concept").agg("feature").rows()
        spelled = {concept.lower(): concept for concept in columns["concept"]}
        self._usual = {concept: usual_name(concept) for concept, _ in self._features}
        self._edges: dict[str, list[str]] = {}
        for name, others in links(columns, "inputs", "reveals").items():
            usual, *inputs = (usual_name(spelled.get(each, each)) for each in (name, *others))
            self._edges.setdefault(usual, []).extend(inputs)

    def with_derived(self, concepts: Iterable[str]) -> set[str]:
        """These concepts, and all that would give them away."""
        gone = with_derived(map(usual_name, concepts), self._edges)
        return {concept for concept, usual in self._usual.items() if usual in gone}

    def features(self, concepts: set[str]) -> set[str]:
        return {name for concept, names in self._features if concept in concepts for name in names}

    def hidden(self, names: Iterable[str]) -> set[str]:
        """The features of these panels, and all that would give them away."""
        return self.features(self.with_derived(c for name in names for c in self.concepts[name]))


def heading_of(group: str | None) -> str:
    words = (group or "").replace("_", " ")
    return words[:1].upper() + words[1:]
