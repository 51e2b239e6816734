"""A recipe: what another lab needs to rebuild a benchmark and to see that it is the same."""

import json
import shlex
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from supmimic._util.definitions import read_text, validated
from supmimic._util.hashes import digest
from supmimic.errors import SupmimicError
from supmimic.interop.recipe_runs import has_runs, write_runs
from supmimic.settings import FILE_SETTINGS
from supmimic.store import Benchmark, open_benchmark, write_json
from supmimic.store.manifest import (
    FORMAT_VERSION,
    IDENTITY_TABLES,
    definition_hashes,
    table_hash,
    versioned_json,
)

RECIPE, PROTOCOL = "recipe.json", "protocol.toml"
STAGES = {
    "cohort": "extraction",
    "features": "extraction",
    "columns": "extraction",
    "window": "extraction",
    "labels": "extraction",
    "splits": "selection",
    "diagnoses": "selection",
    "rankings": "ranking",
    "thresholds": "mining",
    "subjects": "mining",
    "items": "mining",
}


class Recipe(BaseModel):
    """recipe.json: settings and hashes, and no record, count or local path."""

    format_version: int = FORMAT_VERSION
    fingerprint: str
    settings: dict[str, Any]
    library_versions: dict[str, str]
    input_hashes: dict[str, str]
    table_hashes: dict[str, str]
    protocol: str = ""
    data_class: str = ""
    import_options: dict[str, Any] = {}


@dataclass(frozen=True)
class Verification:
    table: str | None  # the first that differs
    differences: list[str]  # in settings, source files and libraries, which may be the cause
    unchecked: tuple[str, ...] = ()

    @property
    def same(self) -> bool:
        return self.table is None

    @property
    def stage(self) -> str | None:
        return STAGES[self.table] if self.table else None

    def __str__(self) -> str:
        if self.same:
            return "\n  ".join(["Same benchmark: it shows and asks the same.", *self.unchecked])
        causes = self.differences or [
            "Settings, source files and libraries agree. Compare the files in features/ and pairs/."
        ]
        heading = f"Another benchmark: the first to differ is {self.stage} ({self.table})."
        return "\n  ".join([heading, *causes])


def verify(bench: str | Path | Benchmark, recipe: str | Path) -> Verification:
    """Compare a build with a recipe from `export`: its folder, or the recipe.json in it."""
    ours, theirs = _recipe(open_benchmark(bench)), _read(Path(recipe))
    differences = [
        *_differing("Setting", ours.settings, theirs.settings),
        *_differing("Source", ours.input_hashes, theirs.input_hashes),
        *_differing("Library", ours.library_versions, theirs.library_versions),
    ]
    here, there = _hashes(ours), _hashes(theirs)
    unchecked: tuple[str, ...] = ()
    if theirs.format_version == 1:
        there["columns"] = here["columns"]
        unchecked = ("Not checked: names and units, which a recipe of format 1 lacks.",)
    differing = [name for name in STAGES if here.get(name) != there.get(name)]
    if not set(differing) & {*IDENTITY_TABLES, "window", "thresholds"}:
        return Verification(None, differences, unchecked)
    return Verification(differing[0], differences, unchecked)


def rebuild_command(folder: Path, called: Path) -> str:
    """What builds the benchmark of the recipe in `folder`, checks it, and asks its runs."""
    recipe = _read(folder)
    protocol = ["--protocol", str(called / PROTOCOL)]
    if recipe.protocol == "authors" and not recipe.input_hashes.keys() - {"columns"}:
        words = ["import", "benchmark", "FOLDER"]
    elif {"features", "labels"} <= recipe.input_hashes.keys():
        words = ["import", "benchmark", "FEATURES", "--labels", "LABELS", *protocol]
    else:
        words = ["build", "SOURCE", *protocol]
    for flag, given in recipe.import_options.items():
        for value in given if isinstance(given, list) else [given]:
            words += [f"--{flag.replace('_', '-')}", *([] if value is True else [str(value)])]
    check = ["supmimic", "verify", "BENCH", str(called)]
    if has_runs(folder):
        check = ["supmimic", "run", str(called), "--bench", "BENCH"]
        if words[0] == "build":
            return shlex.join([*check, "--source", "SOURCE"])
    return f"{shlex.join(['supmimic', *words, '--out', 'BENCH'])} && {shlex.join(check)}"


def _read(recipe: Path) -> Recipe:
    path = recipe / RECIPE if recipe.is_dir() else recipe
    return validated(Recipe, versioned_json(read_text(path).encode(), path), path)


def _hashes(recipe: Recipe) -> dict[str, str]:
    window = [recipe.settings.get(f"window.{end}_hours") for end in ("start", "end")]
    return recipe.table_hashes | {"window": digest(window)}


def write_recipe(benchmark: Benchmark, folder: Path) -> list[str]:
    """Returns a sentence for each run that cannot travel."""
    recipe = _recipe(benchmark)
    write_json(folder / RECIPE, recipe.model_dump())
    # A JSON number, boolean or string is a TOML one too.
    lines = [f"{name} = {json.dumps(value)}\n" for name, value in recipe.settings.items()]
    (folder / PROTOCOL).write_text("".join(lines))
    for name in recipe.settings.keys() & FILE_SETTINGS:
        own = Path(benchmark.settings.flat()[name])
        if not own.is_file():
            raise SupmimicError(f"The recipe needs {own}, which the build used. Put it back.")
        built_with = benchmark.manifest.definition_hashes.get(name)
        if built_with not in (None, definition_hashes(benchmark.settings)[name]):
            raise SupmimicError(f"{own} has changed since the build. Put it back, or build again.")
        shutil.copyfile(own, folder / recipe.settings[name])
    return write_runs(benchmark, folder)


def _recipe(benchmark: Benchmark) -> Recipe:
    settings = {
        name: f"{name.partition('.')[2]}.toml" if name in FILE_SETTINGS else value
        for name, value in benchmark.settings.flat().items()
        if value not in (None, ())
    }
    shared = benchmark.manifest.model_dump(exclude={"settings", "format_version"})
    if "diagnoses" in (hashes := shared["table_hashes"]):
        # Mining adds theta and phi to that table, and selection must not be blamed for them.
        hashes["thresholds"] = hashes["diagnoses"]
        hashes["diagnoses"] = table_hash(benchmark.diagnoses.drop("theta", "phi"))
    return Recipe(settings=json.loads(json.dumps(settings)), **shared)


def _differing(kind: str, ours: dict[str, Any], theirs: dict[str, Any]) -> Iterator[str]:
    for name in ours | theirs:
        if (here := ours.get(name)) != (there := theirs.get(name)):
            yield f"{kind} {name}: {here!s:.16} here, {there!s:.16} in the recipe"
