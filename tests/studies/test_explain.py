"""`explain` on models whose reading is known."""

import re
import shutil
import zlib

import pytest

import supmimic
from supmimic.errors import SupmimicError
from tests.planted import kidneys
from tests.servers import scored, serve

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def ward(tmp_path_factory):
    return kidneys.build(tmp_path_factory.mktemp("kidneys"))


@pytest.fixture
def bench(ward, tmp_path):
    return shutil.copytree(ward.path, tmp_path / "bench")


def guesses(prompts):
    return [zlib.crc32(prompt.encode()) / 2**32 for prompt in prompts]


def test_the_report_names_each_planted_fault_and_no_other(bench, no_figures):
    planted = kidneys.only_creatinine, kidneys.only_the_first_reading, kidneys.follows_the_rule
    for model in (*planted, guesses, lambda prompts: [0.7] * len(prompts)):
        supmimic.explain(bench, model, diagnosis="n17.9")
    faults = r"(\S+) reads only (.*?):|of (\S+) about .*(ignores the record)"
    found = re.findall(faults, said := "\n".join(supmimic.report(bench).findings))
    assert "follows_the_rule follows Chemistry and Fluids." in said
    assert "guesses is not shown to follow any panel" in said
    assert sorted(tuple(filter(None, each)) for each in found) == [
        ("lambda", "ignores the record"),
        ("only_creatinine", "Creatinine"),
        ("only_the_first_reading", "the first reading"),
    ]


def test_the_moves_are_those_of_the_model(bench):
    def model(prompts):
        lines = (kidneys.numbers(prompt, "Creatinine") for prompt in prompts)
        return [(0.9 if max(each) > 2 else 0.3) if each else 0.5 for each in lines]

    study = supmimic.explain(bench, model, diagnosis="icd10:N179", name="steps")
    rows = {(row["evidence"], row["model"]): row for row in study.table("panels")}
    chemistry, later = rows["Chemistry", "model"], rows["Readings after the first", "model"]
    # Hidden, 0.9 and 0.3 become 0.5. Swapped, each becomes the other.
    moves = "hidden", "swapped", "followed"
    assert [chemistry[kind] for kind in moves] == pytest.approx([0.3, 0.6, 0.6])
    assert [later[kind] for kind in moves] == pytest.approx([0.3, 0.6, 0.6])
    assert chemistry["hidden_low"] < 0.3 < chemistry["hidden_high"]
    assert [rows["Fluids", "model"][kind] for kind in moves] == [0, 0, 0]
    assert rows["Fluids", "Random forest"]["followed_low"] > 0
    assert study.table("measurements")[0]["evidence"] == "Creatinine"
    assert "Follows the swap" in (bench / "studies/steps/panels.svg").read_text()


def test_it_asks_about_one_diagnosis_and_resumes(simulated_benchmark, tmp_path, no_figures):
    bench = shutil.copytree(simulated_benchmark.path, tmp_path / "bench")
    code, title = simulated_benchmark.diagnoses["diagnosis_id", "title"].row(3)
    asked = []

    def reply(body):
        asked.append(body["messages"][-1]["content"])
        return scored(len(asked[-1]) % 10 / 20 + 0.25)

    with serve(reply) as server:
        given = {"model": "openai/m", "base_url": server.url, "limit": 6}
        supmimic.explain(bench, diagnosis=code, dry_run=True, **given)
        assert not asked
        first, count = supmimic.explain(bench, diagnosis=code, **given), len(asked)
        assert {re.search('"(.*)"', prompt)[1] for prompt in asked} == {title}
        assert supmimic.explain(bench, diagnosis=f" {title.upper()[:-1]}", **given) == first
    assert len(asked) - count < count / 5  # those that tell whether it is the same model


def test_a_diagnosis_that_is_not_there_is_refused(ward):
    with pytest.raises(SupmimicError, match=r"no diagnosis of this benchmark.*N179"):
        supmimic.explain(ward, "baseline/coin", diagnosis="sepsis")


def test_a_model_that_answers_nothing_is_not_said_to_ignore_the_record(bench):
    with pytest.raises(SupmimicError, match="order-next gave no valid answer"):
        supmimic.explain(bench, "baseline/order-next", diagnosis="n17.9")
