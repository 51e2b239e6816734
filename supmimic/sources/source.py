"""What a build and `doctor` may ask of any source of patients."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from supmimic._util.resources import Resources
from supmimic.errors import SupmimicError
from supmimic.settings import Settings
from supmimic.store import DataClass, Tables
from supmimic.store.manifest import LabelKind, OpenData


@dataclass(frozen=True)
class Check:
    subject: str
    status: Literal["ok", "note", "problem"]
    detail: str


@dataclass(frozen=True)
class Source(ABC):
    folder: Path
    files: dict[str, Path]  # all that is read of it; the manifest has their hashes by these names
    data_class: DataClass
    label_kind: LabelKind = "discharge"
    options: dict[str, Any] = field(default_factory=dict)  # an import's flags, for its recipe

    # False where more than the files and the settings decides the tables, so that none are kept.
    reusable: ClassVar[bool] = True
    # What its patients are, where `data_class` is open.
    open_data: ClassVar[OpenData | None] = None

    @abstractmethod
    def tables(self, settings: Settings, resources: Resources, spill: Path) -> Tables:
        """The cohort, its features, columns, labels, titles and attributes, as in `SCHEMAS`.

        `spill` is a folder for passing work. A source with times leaves readings.parquet in it.
        """

    def under(self, settings: Settings) -> Self:
        """The source as these settings have it read. Refuses those that do not fit it."""
        if settings.features.mapping:
            raise SupmimicError(
                f"features.mapping is for MEDS, and {self.folder} is no such dataset."
            )
        return self

    def definition_files(self, settings: Settings) -> list[Path]:
        """The other files whose change calls for new tables."""
        return []

    def checks(self) -> list[Check]:
        """What `doctor` can tell of it in seconds."""
        return []
