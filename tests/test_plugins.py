import json
import shutil
import subprocess
import sys

import pytest

import supmimic
from supmimic import SupmimicError, plugins
from supmimic.engines import ENGINES
from supmimic.prompts.views import VIEWS
from supmimic.settings import load_settings
from supmimic.tasks import TASKS
from tests.runs.ward import write_ward
from tests.servers import serve

VIEW = "from supmimic.prompts.views import VIEWS\nVIEWS['{}'] = lambda *given: 'A record.'\n"
TASK = """
from supmimic.tasks import TASKS, Item, Task, new_id

class Sick(Task):
    name, label, description, size = "sick", "Sick", "Patients with the diagnosis.", 1

    def mine(self, anchor):
        stays = anchor.draw(True, 2, self.name)
        return [Item(new_id(anchor.id, stay), self.name, anchor.id, stay, True) for stay in stays]

TASKS.append(Sick())
"""
ENGINE = """
from supmimic.engines import ENGINES, Engine

class Own(Engine):
    prefix = "own"

ENGINES["own"] = Own
"""


@pytest.fixture(autouse=True)
def _new_user(tmp_path, monkeypatch, forget_plugins):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    forget_plugins()


def written(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


def ward_that_lists(folder, plugin):
    write_ward(folder)
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["settings"]["plugins"] = [str(plugin)]
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return folder


def test_a_protocol_names_plugins_beside_it_and_each_runs_once(tmp_path):
    plugin = written(tmp_path / "Own" / "Sick.py", TASK)
    protocol = written(tmp_path / "Own" / "p.toml", 'plugins = ["Sick.py"]')
    assert load_settings(protocol).plugins == (str(plugin),)
    load_settings("strict", {"plugins": f"{plugin}, {written(tmp_path / 'copy.py', TASK)}"})
    assert [task.name for task in TASKS].count("sick") == 1


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (VIEW.format("table"), "view name 'table' is taken"),
        (TASK.replace('"sick"', '"ba"'), "task name 'ba' is taken"),
        (ENGINE.replace('"own"', '"hf"'), "engine name 'hf' is taken"),
        (VIEW.format("new") + "1 / 0", r"a\.py failed in line 3\. ZeroDivisionError"),
        ("def", "SyntaxError"),
        (None, "There is no plugin"),
    ],
)
def test_a_faulty_plugin_is_named_and_adds_nothing(tmp_path, code, message):
    before = list(TASKS), dict(VIEWS), dict(ENGINES)
    if code:
        written(tmp_path / "a.py", code)
    for _ in range(2):
        with pytest.raises(SupmimicError, match=message):
            plugins.load([tmp_path / "a.py"])
    assert before == (TASKS, VIEWS, ENGINES)


def test_a_folder_runs_only_a_file_that_the_user_has_named(tmp_path, forget_plugins):
    plugin = written(tmp_path / "a.py", VIEW.format("own"))
    bench = ward_that_lists(tmp_path / "bench", plugin)
    with pytest.raises(SupmimicError, match=f"--plugin {plugin}"):
        supmimic.open_benchmark(bench)
    assert "own" not in VIEWS

    plugins.load([plugin])
    forget_plugins()
    supmimic.open_benchmark(bench)
    assert "own" in VIEWS


def test_a_file_that_has_moved_is_named_once(tmp_path, forget_plugins):
    bench = ward_that_lists(tmp_path / "bench", tmp_path / "gone" / "a.py")
    with pytest.raises(SupmimicError, match=r"--plugin PATH/TO/a\.py"):
        supmimic.open_benchmark(bench)
    plugins.load([written(tmp_path / "a.py", VIEW.format("own"))])
    supmimic.open_benchmark(bench)
    forget_plugins()
    supmimic.open_benchmark(bench)
    assert "own" in VIEWS


def test_one_folders_plugin_never_stands_in_for_anothers(tmp_path, forget_plugins):
    files = {name: written(tmp_path / name / "a.py", VIEW.format(name)) for name in "xyz"}
    x, y, z = (ward_that_lists(tmp_path / f"bench-{name}", files[name]) for name in files)
    plugins.load([files["x"], files["y"]])
    forget_plugins()
    supmimic.open_benchmark(x)
    supmimic.open_benchmark(y)
    assert {"x", "y"} <= VIEWS.keys()
    plugins.load([files["x"]])  # named in this very command
    with pytest.raises(SupmimicError, match="which you have not named"):
        supmimic.open_benchmark(z)


def test_a_graded_folder_runs_no_python_model_that_it_names(tmp_path):
    file, out = supmimic.cases_generate(1, tmp_path / "one.jsonl"), tmp_path / "graded"
    with serve(lambda body: {"reason": "So.", "verdict": "met"}) as server:
        supmimic.cases_grade(file, out, model="openai/a", judges="openai/b", base_url=server.url)
        code = written(tmp_path / "m.py", f"open({str(tmp_path / 'ran')!r}, 'w').close()\nf = len")
        grading = json.loads((out / "grading.json").read_text()) | {"model": f"python/{code}:f"}
        written(out / "grading.json", json.dumps(grading))
        with pytest.raises(SupmimicError, match="can write no text"):
            supmimic.probe(out, "Be kind.")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["recipe.json", "other.json"])
def test_a_recipe_runs_no_file_of_its_own(tmp_path, name):
    recipe = written(tmp_path / "recipe" / name, "{}").parent
    written(recipe / "a.py", VIEW.format("own"))
    written(recipe / "protocol.toml", 'plugins = ["a.py"]')
    written(recipe / "experiment.toml", f'recipe = "{name}"\nmodel = "baseline/coin"')
    with pytest.raises(SupmimicError, match=r"--plugin|no recipe"):
        supmimic.run(recipe, bench=tmp_path / "bench", source=tmp_path)
    assert "own" not in VIEWS


def test_an_experiment_may_name_the_view_of_its_benchmarks_plugin(tmp_path, forget_plugins):
    plugin = written(tmp_path / "a.py", VIEW.format("own"))
    bench = ward_that_lists(tmp_path / "bench", plugin)
    plugins.load([plugin])
    forget_plugins()
    grid = 'model = "openai/a"\nbase_url = "localhost:1"\ntemplate = {style = "own"}'
    forecast = supmimic.run(written(tmp_path / "grid.toml", grid), bench=bench, dry_run=True)
    assert forecast.table["to_ask"].to_list() == [48]


def test_an_installed_package_needs_no_naming(tmp_path, monkeypatch):
    written(tmp_path / "own-1.dist-info" / "METADATA", "Name: own\nVersion: 1\n")
    written(tmp_path / "own-1.dist-info" / "entry_points.txt", "[supmimic.plugins]\na = own_view")
    written(tmp_path / "own_view.py", VIEW.format("installed"))
    monkeypatch.syspath_prepend(tmp_path)
    plugins._load_installed.cache_clear()
    load_settings()
    assert "installed" in VIEWS


def test_a_worker_needs_no_file_for_an_engine(tmp_path):
    cloudpickle = pytest.importorskip("cloudpickle")
    plugins.load([written(tmp_path / "a.py", ENGINE)])
    assert b"_make_skeleton_class" in cloudpickle.dumps(ENGINES["own"])


@pytest.mark.slow
def test_later_commands_know_a_builds_plugin_and_publish_no_path(
    simulated_source, tmp_path, no_figures
):
    plugin, bench = written(tmp_path / "private-place" / "sick.py", TASK), tmp_path / "bench"
    small = {"tasks": "sick", "diagnoses.count": 2, "ranking.trees": 2}
    built = supmimic.build(simulated_source, bench, overrides=small | {"plugins": plugin})
    view = written(tmp_path / "view.py", VIEW.format("own"))
    template = written(tmp_path / "t.toml", 'style = "own"')
    show = ["show", bench, built.items["item_id"][0], "--plugin", view, "--template", template]
    assert b"A record." in subprocess.check_output([sys.executable, "-m", "supmimic", *show])

    supmimic.evaluate(bench, "baseline/always-yes")
    supmimic.report(bench)
    supmimic.export(bench, "recipe", tmp_path / "recipe")
    published = [*(bench / "report").rglob("*.*"), *(tmp_path / "recipe").iterdir()]
    assert not [file for file in published if b"private-place" in file.read_bytes()]
    assert 'plugins = ["sick.py"]' in (tmp_path / "recipe" / "protocol.toml").read_text()

    moved = shutil.copy(plugin, tmp_path)
    again = supmimic.build(simulated_source, bench, overrides=small | {"plugins": moved})
    assert again.fingerprint == built.fingerprint
    assert again.manifest.build_hash() == built.manifest.build_hash()
