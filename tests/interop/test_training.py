import json
import shutil
import stat
from collections import Counter, defaultdict
from pathlib import Path

import polars as pl
import pytest

import supmimic
from supmimic import SupmimicError
from supmimic.interop import training
from supmimic.store import Benchmark
from tests.engines.checkpoints import save_checkpoint

YES_NO, FOUR = ["yes", "no"], ["Gout", "Flu", "Asthma", "Stroke", "Cannot tell"]


def rows_in(folder):
    return [json.loads(line) for line in (folder / "train.jsonl").read_text().splitlines()]


def rewards(rows, replies):
    return supmimic.reward(replies, **{name: [row[name] for row in rows] for name in rows[0]})


@pytest.fixture(scope="module", autouse=True)
def _few_cases():
    with pytest.MonkeyPatch.context() as patch:
        read = training.read_toml
        patch.setattr(
            "supmimic.interop.training.read_toml", lambda path: read(path) | {"pairs.per_task": 2}
        )
        yield


@pytest.fixture(scope="module")
def exported(split_benchmark, tmp_path_factory):
    """With solved examples, of data that counts as restricted."""
    folder = tmp_path_factory.mktemp("training")
    (template := folder / "shots.toml").write_text("examples = 2")
    manifest = split_benchmark.manifest.model_copy(update={"data_class": "restricted"})
    bench = Benchmark(split_benchmark.path, manifest, split_benchmark.tables)
    return {
        name: supmimic.export(bench, name, folder / name, template=template)
        for name in ("rl", "dpo")
    }


@pytest.mark.parametrize(
    ("mode", "choices", "target", "reply", "expected"),
    [
        ("score", YES_NO, "yes", "Yes.", 1),
        ("score", YES_NO, "no", "<think>yes?</think>No", 1),
        ("score", YES_NO, "no", "yes", 0),
        ("score", YES_NO, "yes", "yes\nno", 0),
        ("score", YES_NO, "no", "Cannot tell", 0),
        ("score", YES_NO, "no", "", 0),
        ("score", [*YES_NO, "Cannot tell"], "no", "B", 1),
        ("score", FOUR, "Flu", "B", 1),
        ("score", FOUR, "Flu", "E", 0),
        ("score", FOUR, "Gout", "A B C D", 0),
        ("reason", FOUR, "Flu", '{"rationale": "A", "answer": "B", "probability": 1}', 1),
        ("reason", YES_NO, "yes", '{"rationale": "yes", "answer": "no", "probability": 0}', 0),
        ("reason", YES_NO, "yes", '{"rationale": "yes", "answer": "yes', 0),
    ],
)
def test_only_the_right_answer_earns(mode, choices, target, reply, expected):
    replies = [reply, [{"role": "assistant", "content": reply}]]
    assert supmimic.reward(replies, [target] * 2, [choices] * 2, [mode] * 2) == [expected] * 2


@pytest.mark.slow
def test_every_patient_and_donor_is_of_the_training_split(split_benchmark, exported):
    train = set(split_benchmark.table("splits").filter(split="train")["stay_id"])
    records = {row["stay_id"]: row for row in split_benchmark.features.to_dicts()}
    for folder in exported.values():
        rows = rows_in(folder)
        assert {row["task"] for row in rows} == {"ddt", "choice", "contrast"}
        assert {row["stay_id"] for row in rows} <= train
        donated = [edits for row in rows if "stay_id" in (edits := json.loads(row["edits"]))]
        assert donated
        for edits in donated:
            assert edits["stay_id"] in train
            assert all(v in (None, records[edits["stay_id"]][name]) for name, v in edits.items())
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
        assert "restricted patient records" in (folder / "README.md").read_text()


@pytest.mark.slow
def test_other_patients_values_change_no_byte(split_benchmark, exported, tmp_path):
    tables = split_benchmark.tables
    in_train = pl.lit(tables["splits"]["split"] == "train")
    numbers = pl.selectors.float()
    tables["features"] = tables["features"].with_columns(
        pl.when(in_train).then(numbers).otherwise(numbers + 0.123)
    )
    changed = Benchmark(split_benchmark.path, split_benchmark.manifest, tables)
    template = exported["rl"].with_name("shots.toml")
    out = supmimic.export(changed, "rl", tmp_path / "out", template=template)
    assert rows_in(out) == rows_in(exported["rl"])


@pytest.mark.slow
def test_ignoring_the_record_earns_a_guess_in_every_case(exported):
    questions = defaultdict(list)
    for row in rows_in(exported["rl"]):
        questions[row["pair_id"], row["prompt"][-1]["content"].split("\n\n")[-1]].append(row)
    for rows in questions.values():
        words = YES_NO if rows[0]["choices"] == YES_NO else "ABCD"
        assert len(rows) == len(words)
        assert [sum(rewards(rows, [word] * len(rows))) for word in words] == [1] * len(words)


@pytest.mark.slow
def test_the_chosen_reply_is_right_and_no_word_is_preferred(exported):
    rows, preferences = rows_in(exported["rl"]), rows_in(exported["dpo"])
    chosen, rejected = ([row[side] for row in preferences] for side in ("chosen", "rejected"))
    assert (set(rewards(rows, chosen)), set(rewards(rows, rejected))) == ({1}, {0})
    assert Counter(map(str, chosen)) == Counter(map(str, rejected))


@pytest.mark.parametrize("format", ["rl", "dpo"])
def test_without_a_training_split_nothing_is_written(ward, tmp_path, format):
    with pytest.raises(SupmimicError, match=r"--set split\.train=0\.5"):
        supmimic.export(ward, format, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
@pytest.mark.parametrize("format", ["rl", "dpo"])
def test_trl_takes_a_step(exported, tmp_path, format):
    datasets, trl = map(pytest.importorskip, ("datasets", "trl"))
    rows = datasets.load_dataset(str(exported[format]), split="train", cache_dir=str(tmp_path))
    rows = rows.filter(lambda row: row["task"] == "ddt").take(2)
    # A byte is a token here, so the long records go.
    rows = rows.map(
        lambda row: {"prompt": [m | {"content": m["content"][-40:]} for m in row["prompt"]]}
    )
    save_checkpoint(model := tmp_path / "tiny", {"<|assistant|>": {"Yes": 0.5, "No": 0.5}})
    shared = {"max_steps": 1, "use_cpu": True, "bf16": False, "save_strategy": "no"}
    shared |= {"output_dir": str(tmp_path), "logging_steps": 1, "learning_rate": 0.01}
    if format == "rl":
        config = trl.GRPOConfig(max_completion_length=2, **shared)
        trainer = trl.GRPOTrainer(str(model), supmimic.reward, config, train_dataset=rows)
    else:
        trainer = trl.DPOTrainer(
            str(model), args=trl.DPOConfig(**shared), train_dataset=rows.take(1)
        )
    before = trainer.model.lm_head.weight.clone()
    trainer.train()
    assert not trainer.model.lm_head.weight.equal(before)
    if format == "rl":
        assert 0 < trainer.state.log_history[0]["reward"] < 1


@pytest.mark.slow
def test_a_folder_from_before_the_rivals_gives_cases_too(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "store/formats/2.zip", tmp_path / "stored")
    rows = rows_in(supmimic.export(tmp_path / "stored", "rl", tmp_path / "out"))
    train = pl.read_parquet(tmp_path / "stored/splits.parquet").filter(split="train")
    assert rows
    assert {row["stay_id"] for row in rows} <= set(train["stay_id"])
