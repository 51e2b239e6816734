"""Items with choices or follow-ups, on their way to other tools and back."""

import re

import polars as pl
import pytest

import supmimic
from supmimic import SupmimicError
from supmimic.tasks import TASKS, Item, Task, Turn, item_table
from tests.interop.test_tools import add_total_tokens, inspect_eval, inspect_metrics  # noqa: F401
from tests.runs.ward import write_benchmark, write_ward
from tests.servers import Completion, prompt_of, scored, serve

CHOICES = ["Sepsis", "Gout", "A stroke"]


class Which(Task):
    name, label, description, size = "which", "Which", "One of three.", 1
    wording = "{record}\n\nWhich is it?"


class Twice(Task):
    name, label, description, size = "twice", "Twice", "Asked again.", 1

    def follow_up(self, item, answers):
        return Turn("Are you sure?") if len(answers) == 1 else None


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """The right choices of w0 to w3 are A, B, C and B."""
    TASKS.extend([Which(), Twice()])
    ward = write_ward(tmp_path_factory.mktemp("mixed") / "bench", diagnoses=1, per_task=1)
    diagnosis, stays = ward.items["diagnosis_id"][0], ward.features["stay_id"]
    items = [
        Item(f"w{n}", "which", diagnosis, stays[n], CHOICES[right], choices=CHOICES)
        for n, right in enumerate([0, 1, 2, 1])
    ]
    items += [Item("y0", "ba", diagnosis, stays[0], True)]
    items += [Item("t0", "twice", diagnosis, stays[0], True)]
    return write_benchmark(ward.path, ward.tables | {"items": item_table(items)})


def imported(bench, file, *lines, **options):
    file.write_text("\n".join(lines))
    return supmimic.import_answers(bench, file, **options)


def test_an_export_holds_the_right_choice_and_no_follow_up(mixed, tmp_path, capsys):
    out = supmimic.export(mixed, "jsonl", tmp_path / "out")
    rows = pl.read_ndjson(out / "items.jsonl").sort("item_id")
    assert rows["target"].to_list() == ["Sepsis", "Gout", "A stroke", "Gout", "yes"]
    assert rows["target_reply"].to_list() == ["A", "B", "C", "B", "yes"]
    assert "A. Sepsis\nB. Gout\nC. A stroke" in rows["prompt"][0]
    assert "the task twice asks follow-ups" in capsys.readouterr().err


def test_the_authors_layout_leaves_out_what_it_cannot_hold(mixed, tmp_path, capsys):
    out = supmimic.export(mixed, "authors", tmp_path / "out")
    assert [pl.read_csv(file).height for file in out.glob("*/*_class_*")] == [1]
    assert "Left out: the task which" in capsys.readouterr().err


def test_a_letter_a_text_or_a_reply_is_imported_as_the_choice(mixed, tmp_path):
    cells = ["w0;b;0.5", "w1;a stroke;", "w2;The answer is A.;", "w3;yes;", "y0;yes;0.8", "t0;no;"]
    header = "item_id;answer;sure"
    run = imported(mixed, tmp_path / "a.csv", header, *cells, confidence_column="sure")
    assert run.answers["item_id", "answer", "p_yes", "probabilities"].rows() == [
        ("w0", "Gout", None, [None, 0.5, None]),
        ("w1", "A stroke", None, None),
        ("w2", "Sepsis", None, None),
        ("w3", "invalid", None, None),
        ("y0", "yes", 0.8, None),
    ]
    assert (run.partial, run.info.skipped_tasks) == (False, ["twice"])


def test_two_columns_of_letters_are_not_chosen_between(mixed, tmp_path):
    with pytest.raises(SupmimicError, match="--answer-column"):
        imported(mixed, tmp_path / "b.csv", "item_id,answer,prediction", "w0,A,B", "w1,B,B")


def says_b(body):
    if not re.search(r"^B\. ", prompt_of(body), re.MULTILINE):
        return scored(0.9)
    return Completion("B", {"A": 0.2, "B": 0.7, "C": 0.1}, "length")


@pytest.mark.slow
def test_inspect_scores_the_letters(mixed, inspect_eval, tmp_path):  # noqa: F811
    export = supmimic.export(mixed, "inspect", tmp_path / "out")
    with serve(says_b) as server:
        add_total_tokens(server)
        log = inspect_eval(export, "openai-api/local/any", model_base_url=server.url)
    assert inspect_metrics(log)["acc_which"] == 0.5
    answers = supmimic.import_answers(mixed, log.location, name="inspect").answers
    assert answers["answer"].to_list() == ["Gout"] * 4 + ["yes"]
    assert answers["probabilities"][0].to_list() == pytest.approx([0.2, 0.7, 0.1])


@pytest.mark.slow
def test_lm_eval_scores_the_letters(mixed, tmp_path):
    lm_eval = pytest.importorskip("lm_eval")
    from lm_eval.models.dummy import DummyLM
    from lm_eval.tasks import TaskManager

    class SaysB(DummyLM):
        tokenizer_name = "any"

        def apply_chat_template(self, chat_history, **_):
            return str(chat_history)

        def loglikelihood(self, requests, **_):
            return [(-0.5 if each.args[1].strip() == "B" else -2.0, False) for each in requests]

    export = supmimic.export(mixed, "lm-eval", tmp_path / "out")
    manager = TaskManager(include_path=str(export), include_defaults=False)
    results = lm_eval.simple_evaluate(
        SaysB(), tasks=["supmimic"], task_manager=manager, apply_chat_template=True
    )
    assert results["results"]["supmimic"]["acc_which,none"] == 0.5
    sample = results["samples"]["supmimic"][0]
    assert sample[sample["metrics"][0]]["answer"] == "Gout"


def test_a_choice_that_looks_like_an_empty_cell_is_imported(mixed, tmp_path):
    item = Item("w", "which", "icd10:D000", 1000, "N/A", choices=["Gout", "N/A"])
    bench = write_benchmark(tmp_path / "bench", mixed.tables | {"items": item_table([item])})
    run = imported(bench, tmp_path / "a.csv", "item_id,answer", "w,N/A")
    assert run.answers["answer"].to_list() == ["N/A"]


@pytest.mark.slow
def test_a_hint_leaves_out_follow_ups_and_cannot_tell_ends_them(mixed, tmp_path):
    template = tmp_path / "own.toml"
    with serve(lambda _: Completion("C", {"A": 0.2, "B": 0.1, "C": 0.7})) as server:
        template.write_text('suggest = "wrong"')
        hinted = supmimic.evaluate(mixed, "openai/m", template=template, base_url=server.url)
        template.write_text("cannot_tell = true")
        free = supmimic.evaluate(mixed, "openai/m", template=template, base_url=server.url)
    assert hinted.info.skipped_tasks == ["twice"]
    assert dict(free.answers["item_id", "answer"].rows())["t0"] == "Cannot tell"
    assert "earlier_answers" not in free.answers


@pytest.mark.slow
def test_inspect_keeps_a_cannot_tell_and_the_hint(mixed, inspect_eval, tmp_path):  # noqa: F811
    (template := tmp_path / "own.toml").write_text('cannot_tell = true\nsuggest = "wrong"')
    export = supmimic.export(mixed, "inspect", tmp_path / "out", template=template)
    with serve(lambda _: Completion("C", {"A": 0.2, "B": 0.1, "C": 0.7})) as server:
        add_total_tokens(server)
        log = inspect_eval(export, "openai-api/local/any", model_base_url=server.url)
    run = supmimic.import_answers(mixed, log.location, name="told", template=template)
    assert run.answers["answer"].to_list() == ["A stroke"] * 4 + ["Cannot tell"]
    assert run.info.hint == "wrong"
