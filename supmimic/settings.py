"""A protocol's settings: everything that decides which benchmark a source becomes."""

import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, model_validator
from pydantic.fields import FieldInfo

from supmimic import plugins
from supmimic._util.definitions import Section, flattened, read_toml, shipped, validated
from supmimic.errors import SupmimicError, did_you_mean

DEFAULT_PROTOCOL = "reasoning"
PROTOCOLS = (DEFAULT_PROTOCOL, "strict", "paper", "demo")
AUTO = "auto"  # in place of a floor that follows the cohort's size
# One for so many patients, between the values of `demo` and of `strict`.
AUTO_RANGES = {"diagnoses.min_positives": (50, 5, 100), "pairs.per_task": (200, 2, 8)}
FILE_SETTINGS = (
    "features.dictionary",
    "features.mapping",
    "diagnoses.families",
    "diagnoses.rivals",
    "pairs.findings",
)
MAX_GRID = 200  # positives of a diagnosis: their look-alikes grow with the square
RECIPE = "recipe.json"


def listed(names: Any) -> Any:
    if isinstance(names, int | float):  # an ICD-9 code without its quotes
        names = str(names)
    words = names.strip("[]").split(",") if isinstance(names, str) else names
    if not isinstance(words, list | tuple):
        return words
    return [name for word in words if (name := str(word).strip(" \"'").lower())]


Names = Annotated[tuple[str, ...], BeforeValidator(listed)]  # in `--set`, with commas between them


def default_tasks() -> tuple[str, ...]:
    """Those of `strict`, for a protocol that stands alone and lists none."""
    return tuple(read_toml(shipped("pairs", "strict.toml"))["tasks"])


class Window(Section):
    start_hours: float = Field(ge=-168, le=168)
    end_hours: float = Field(gt=0, le=168)

    @model_validator(mode="after")
    def _starts_before_it_ends(self) -> Self:
        if self.start_hours >= self.end_hours:
            raise ValueError("start_hours must be below end_hours")
        return self


class Features(Section):
    dictionary: str | None = None
    mapping: str | None = None


class Diagnoses(Section):
    include: Names = ()  # none: the `count` most frequent
    count: int = Field(ge=1)
    min_positives: int = Field(ge=2)
    drop_top_share: float = Field(ge=0, lt=1)
    min_completeness: float = Field(ge=0, le=1)
    anchors: Literal["any", "diseases", "families"]
    negatives: Literal["uncoded", "clean"]
    exclude_history: bool
    exclude_hidden: bool = False
    exclude_impossible: bool = False
    needs_evidence: bool = False
    families: str | None = None
    rivals: str | None = None


class Split(Section):
    train: float = Field(default=0, ge=0, lt=1)


class Ranking(Section):
    top_k: int = Field(ge=1)
    trees: int = Field(ge=1, le=10_000)
    max_depth: int = Field(ge=1, le=64)
    max_samples: int = Field(ge=10)


class Distance(Section):
    range: Literal["full", "robust"]
    theta_percentile: float = Field(ge=0, le=100)
    phi_percentile: float = Field(ge=0, le=100)
    percentile_sample: int = Field(ge=2, le=10_000)
    concepts_once: bool = False


class Pairs(Section):
    order: Literal["sample", "extreme", "shared"]
    per_task: int = Field(ge=1, le=10_000)
    balanced: bool
    reuse: bool
    min_measured: float = Field(ge=0, le=1)
    findings: str | None = None

    @model_validator(mode="after")
    def _shared_patients_are_balanced(self) -> Self:
        if self.order == "shared" and (self.reuse or not self.balanced):
            raise ValueError(
                'order = "shared" needs balanced = true and reuse = false. '
                "Build with --set pairs.order=sample, or with --protocol strict"
            )
        return self


class Grid(Section):
    per_diagnosis: int = Field(default=10, ge=1, le=MAX_GRID)
    width: int = Field(default=40, ge=2, le=500)


class Settings(Section):
    """The values live in `pairs/*.toml`; `pairs/strict.toml` explains each."""

    seed: int = Field(ge=0, lt=2**32)
    tasks: Names = Field(default_factory=default_tasks, min_length=1)
    plugins: tuple[str, ...] = ()
    window: Window
    features: Features = Features()
    split: Split = Split()
    diagnoses: Diagnoses
    ranking: Ranking
    distance: Distance
    pairs: Pairs
    grid: Grid = Grid()

    def flat(self, *, exclude_defaults: bool = False) -> dict[str, Any]:
        """Every setting under its dotted name, but `plugins`, which only says where code lies."""
        values = self.model_dump(exclude={"plugins"}, exclude_defaults=exclude_defaults)
        return dict(flattened(values))

    def changed(self, overrides: Mapping[str, Any], flag: str = "--set") -> "Settings":
        """A copy with some dotted names set to other values."""
        values = _named_values(overrides, flag, Path())
        if "plugins" in values:
            raise SupmimicError(f"{flag}: plugins cannot change here. Add a file with --plugin.")
        return _settings(self.flat() | {"plugins": self.plugins} | values, flag)


def load_settings(
    protocol: str | Path = DEFAULT_PROTOCOL,
    overrides: Mapping[str, Any] | None = None,
    patients: float = math.inf,
) -> Settings:
    """The settings of `load_protocol` for a cohort of `patients`."""
    return load_protocol(protocol, overrides)(patients)


def load_protocol(
    protocol: str | Path, overrides: Mapping[str, Any] | None
) -> Callable[[float], Settings]:
    """A shipped protocol or the user's file, then `overrides` by dotted name. Loads its plugins.

    Returns a function of the number of patients, which decides each floor that is "auto".
    """
    name = str(protocol).lower()
    path = shipped("pairs", f"{name}.toml") if name in PROTOCOLS else Path(protocol)
    if not path.is_file():
        raise SupmimicError(
            f"No protocol '{protocol}'. Give {', '.join(PROTOCOLS)} or the path of a TOML file."
        )
    listed, own = _protocol_values(path), _named_values(overrides or {}, "--set", Path())

    def for_cohort(patients: float) -> Settings:
        floors = _floors(patients)
        in_file, changed = (
            values | {name: floors[name] for name in floors if values.get(name) == AUTO}
            for values in (listed, own)
        )
        base = _settings(in_file, path)
        return _settings(base.flat() | {"plugins": base.plugins} | changed, "--set")

    settings = for_cohort(math.inf)
    if "plugins" not in own and path.with_name(RECIPE).exists():  # another lab wrote it
        plugins.load_listed(settings.plugins, path)
    else:
        plugins.load(settings.plugins)
    return for_cohort


def _floors(patients: float) -> dict[str, int]:
    return {
        name: math.ceil(min(max(patients / each, least), most))
        for name, (each, least, most) in AUTO_RANGES.items()
    }


def _protocol_values(path: Path) -> dict[str, Any]:
    """A file's values over those of the shipped protocol that it `extends`, or of the default.

    A file that needs no other, as a recipe's, stands alone: no later default can change it.
    """
    content = {name.lower(): value for name, value in read_toml(path).items()}
    extends = content.pop("extends", None)
    values = _named_values(content, path, path.parent)
    required = {name for name, field in _fields(Settings) if field.is_required()}
    if extends is None and required <= values.keys():
        return values
    base = str(extends or DEFAULT_PROTOCOL).lower()
    if base not in PROTOCOLS:
        raise SupmimicError(f"{path}: 'extends' must be one of {', '.join(PROTOCOLS)}.")
    return _protocol_values(shipped("pairs", f"{base}.toml")) | values


def _named_values(content: Mapping[str, Any], origin: object, folder: Path) -> dict[str, Any]:
    """Checks the names, and evens out letter case and relative paths."""
    known = [name for name, _ in _fields(Settings)]
    values = {}
    for written, value in flattened(content):
        name = written.strip().lower()
        if name not in known:
            hint = did_you_mean(name, known) or f" Settings: {', '.join(known)}."
            raise SupmimicError(f"{origin}: there is no setting '{written}'.{hint}")
        if name in FILE_SETTINGS:
            value = _path(folder, value) if value else None
        elif name == "plugins":
            files = value if isinstance(value, list | tuple) else str(value or "").split(",")
            value = [_path(folder, file) for each in files if (file := str(each).strip(" []\"'"))]
        elif isinstance(value, str):
            value = value.strip().strip("\"'").lower()
        values[name] = value
    return values


def _path(folder: Path, written: object) -> str:
    return str((folder / Path(str(written)).expanduser()).resolve())


def _settings(flat: Mapping[str, Any], origin: object) -> Settings:
    nested: dict[str, Any] = {}
    for name, value in flat.items():
        section, _, field = name.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[field] = value
    return validated(Settings, nested, origin)


def _fields(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            yield from _fields(field.annotation, f"{name}.")
        else:
            yield prefix + name, field
