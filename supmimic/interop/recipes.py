"""A recipe: what another lab needs to rebuild a benchmark and to see that it is the same."""

import json
import re
import shlex
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit
from pydantic import BaseModel, Field

from supmimic._util.definitions import read_text, read_toml
from supmimic._util.hashes import digest
from supmimic.diagnoses import history
from supmimic.engines import ENGINES, Model
from supmimic.engines.local import LocalEngine
from supmimic.engines.options import HUB_NAME, Options, is_plain
from supmimic.errors import SupmimicError, printable
from supmimic.runs.baselines import BASELINES
from supmimic.settings import FILE_SETTINGS, RECIPE
from supmimic.store import Benchmark, RunInfo, load_runs, open_benchmark, write_json
from supmimic.store.manifest import FORMAT_VERSION, IDENTITY_TABLES, definition_hashes, table_hash
from supmimic.store.migration import read_stored

EXPERIMENT = "experiment.toml"
HEADER = """\
# The runs of this recipe, for `supmimic run`. One that cannot travel is a comment to complete.
recipe = "recipe.json"
"""
PROTOCOL = "protocol.toml"
# The stage that makes each table, in their order.
STAGES = {
    table: stage
    for stage, tables in {
        "extraction": ("cohort", "features", "columns", "window", "labels"),
        "selection": ("splits", "diagnoses", "withheld"),
        "ranking": ("rankings",),
        "mining": ("thresholds", "subjects", "items"),
    }.items()
    for table in tables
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
    unchecked: dict[str, str] = Field({}, exclude=True)  # tables without a hash, in words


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
    """Check that a build is another lab's benchmark, or name the first stage that differs.

    Args:
        bench: The benchmark folder.
        recipe: The folder of a recipe or a release, or the recipe.json in it.

    Returns:
        Whether it is the `same`, or else the `stage` and the `differences`.

    Example:
        >>> recipe = supmimic.export("bench", "recipe", "recipe")
        >>> supmimic.verify("bench", recipe).same
        True
    """
    ours, theirs = _recipe(open_benchmark(bench)), _read(Path(recipe))
    differences = [
        *_differing("Setting", ours.settings, theirs.settings),
        *_differing("Source", ours.input_hashes, theirs.input_hashes),
        *_differing("Library", ours.library_versions, theirs.library_versions),
    ]
    here, there = _hashes(ours), _hashes(theirs)
    there |= {name: here[name] for name in theirs.unchecked if name in here}
    unchecked = tuple(f"Not checked: {what}." for what in theirs.unchecked.values())
    differing = [name for name in STAGES if here.get(name) != there.get(name)]
    same = set(differing).isdisjoint([*IDENTITY_TABLES, "window", "withheld", "thresholds"])
    return Verification(None if same else differing[0], differences, unchecked)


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
    if (folder / EXPERIMENT).exists() and "runs" in read_toml(folder / EXPERIMENT):
        check = ["supmimic", "run", str(called), "--bench", "BENCH"]
        if words[0] == "build":
            return shlex.join([*check, "--source", "SOURCE"])
    return f"{shlex.join(['supmimic', *words, '--out', 'BENCH'])} && {shlex.join(check)}"


def write_recipe(benchmark: Benchmark, folder: Path) -> list[str]:
    """Returns a sentence for each run that cannot travel."""
    recipe = _recipe(benchmark)
    write_json(folder / RECIPE, recipe.model_dump())
    # A JSON number, boolean or string is a TOML one too.
    lines = [f"{name} = {json.dumps(value)}\n" for name, value in recipe.settings.items()]
    if plugins := [Path(file).name for file in benchmark.settings.plugins]:
        lines.append(f"plugins = {json.dumps(plugins)}\n")
    (folder / PROTOCOL).write_text("".join(lines))
    for name in recipe.settings.keys() & FILE_SETTINGS:
        own = Path(benchmark.settings.flat()[name])
        if not own.is_file():
            raise SupmimicError(f"The recipe needs {own}, which the build used. Put it back.")
        built_with = benchmark.manifest.definition_hashes.get(name)
        if built_with not in (None, definition_hashes(benchmark.settings)[name]):
            raise SupmimicError(f"{own} has changed since the build. Put it back, or build again.")
        shutil.copyfile(own, folder / recipe.settings[name])
    return _write_runs(benchmark, folder)


def _write_runs(benchmark: Benchmark, folder: Path) -> list[str]:
    """Returns a sentence for each run that cannot travel."""
    tables, notes = [], []
    for run in load_runs(benchmark):
        options, withheld = portable_options(run.info)
        keys = {"name": run.name, "model": _model(run.info), **_settings(run.info)}
        if _on_hub(run.info):
            options["revision"] = run.info.revision
        keys |= {"options": options, "template": _template(run.info.template)}
        text = tomlkit.dumps({"runs": [{k: v for k, v in keys.items() if v not in (None, {})}]})
        if reason := _why_not_portable(run.info, withheld):
            notes.append(printable(f"The run {run.name} cannot travel: {reason}."))
            lines = [notes[-1], *(text.strip().split("\n") if run.info.mode != "imported" else [])]
            text = "".join(f"# {line}\n" for line in lines)
        tables.append(text.strip() + "\n")
    if tables:
        (folder / EXPERIMENT).write_text("\n".join([HEADER, *tables]), encoding="utf-8")
    return notes


def _why_not_portable(info: RunInfo, withheld: list[str]) -> str | None:
    if info.mode == "imported":
        return "its answers were imported from another tool"
    if info.item_set:
        return "it asked a hard set, which names patients"
    if info.model in BASELINES:
        return None
    if Model(info.model).engine == "openai":
        return "it asked a server, whose address stays here. Add the base_url of your own"
    if not _loads_weights(info):
        return "its model is code that is not supmimic's"
    if not _on_hub(info):
        return "its model is a local folder"
    if withheld:
        return f"it needs the option {' and '.join(withheld)}, which may name a file or a secret"
    return None


def _loads_weights(info: RunInfo) -> bool:
    kind = ENGINES.get(Model(info.model).engine)
    return kind is not None and issubclass(kind, LocalEngine)


def _on_hub(info: RunInfo) -> bool:
    """A folder's relative path can look like a name on the Hub, but has no commit."""
    is_commit = re.fullmatch(r"[0-9a-f]+", info.revision or "")
    return bool(_loads_weights(info) and is_commit and HUB_NAME.fullmatch(Model(info.model).name))


def _model(info: RunInfo) -> str:
    """Without the folders above a local model, or anything that follows a server's name."""
    model = Model(info.model)
    is_served = model.engine == "openai" and HUB_NAME.fullmatch(model.name)
    if info.model in BASELINES or _on_hub(info) or is_served:
        return info.model
    last = re.split(r"[/\\]+", info.model.rstrip("/\\"))[-1]
    return f"{model.engine}/{last}"


def _settings(info: RunInfo) -> dict[str, Any]:
    settings: dict[str, Any] = {"limit": info.limit, "seed": min(info.seeds, default=0)}
    settings["tasks"] = info.tasks or None
    if info.model not in BASELINES:
        settings["mode"] = info.mode
    if info.mode == "reason":
        settings["repeats"] = info.repeats
        settings |= {name: info.decoding.get(name) for name in ("temperature", "max_tokens")}
    return settings


def portable_options(info: RunInfo) -> tuple[dict[str, Any], list[str]]:
    """Those that travel, and the names of those that do not although they change answers."""
    kind = ENGINES.get(Model(info.model).engine)
    operational = (kind.options_type if kind else Options).operational
    kept, withheld = {}, []
    for name, value in info.options.items():
        # Of the options that only suit a model to a machine, these say that it needs several GPUs.
        stays = name in operational and not name.endswith("_parallel_size")
        if value is None or name == "revision" or stays:
            continue
        if is_plain(name, value):
            kept[name] = value
        else:
            withheld.append(name)
    return kept, withheld


def _template(stored: dict[str, Any]) -> dict[str, Any]:
    """Texts of several lines are written so, to be read."""
    # TOML would drop a first line break, and reads a carriage return as part of one.
    lines = re.compile(r"[^\r\n]+\n[^\r]*")
    return {
        key: tomlkit.string(value, multiline=True) if lines.fullmatch(str(value)) else value
        for key, value in stored.items()
    }


def _read(recipe: Path) -> Recipe:
    path = recipe / RECIPE if recipe.is_dir() else recipe
    return read_stored(Recipe, path, read_text(path).encode())


def _hashes(recipe: Recipe) -> dict[str, str]:
    window = [recipe.settings.get(f"window.{end}_hours") for end in ("start", "end")]
    return recipe.table_hashes | {"window": digest(window)}


def _recipe(benchmark: Benchmark) -> Recipe:
    settings = {
        name: f"{name.partition('.')[2]}.toml" if name in FILE_SETTINGS else value
        for name, value in benchmark.settings.flat().items()
        if value not in (None, ())
    }
    shared = benchmark.manifest.model_dump(include=set(Recipe.model_fields) - {"settings"})
    if "diagnoses" in (hashes := shared["table_hashes"]):
        # Mining adds theta and phi to that table, and selection must not be blamed for them.
        hashes["thresholds"] = hashes["diagnoses"]
        hashes["diagnoses"] = table_hash(benchmark.diagnoses.drop("theta", "phi"))
    if benchmark.manifest.cut_from:  # it lacks the patients to work this out
        hashes["features"] = _read(benchmark.path).table_hashes["features"]
    elif "withheld" in hashes:  # and selection empties these columns, not extraction
        hashes["features"] = table_hash(history.restored(benchmark.tables)["features"])
    return Recipe(settings=json.loads(json.dumps(settings)), **shared)


def _differing(kind: str, ours: dict[str, Any], theirs: dict[str, Any]) -> Iterator[str]:
    for name in ours | theirs:
        if (here := ours.get(name)) != (there := theirs.get(name)):
            yield f"{kind} {name}: {here!s:.16} here, {there!s:.16} in the recipe"
