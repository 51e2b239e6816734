"""The prompts of one benchmark."""

import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from supmimic._util.hashes import digest, random_stream
from supmimic._util.progress import say
from supmimic.engines import YES_NO, Message, final_text
from supmimic.errors import SupmimicError
from supmimic.prompts import templates
from supmimic.prompts.orders import Orders, of_a_part
from supmimic.prompts.pressure import hint, reworded
from supmimic.prompts.questions import (
    HOW_TO_REPLY,
    MAY_DECLINE,
    OR_CANNOT_TELL,
    Choices,
    Question,
    answer_words,
    how_to_reply,
    questions_of,
    tasks_where,
)
from supmimic.prompts.scope import Scope
from supmimic.prompts.templates import Template, fill
from supmimic.store import Benchmark, Run, open_benchmark
from supmimic.store.studies import load_hard_set
from supmimic.tasks import TASKS, task_named, tasks_in

if TYPE_CHECKING:
    from supmimic.diagnoses.splits import Case

# Not that of an acronym, nor of a name such as Crohn's or Guillain-Barré.
_SENTENCE_CAPITAL = re.compile(r"^(?:[A-Z][a-z]+\b(?!['’]s|-[A-Z])|A(?= [a-z]))")


class Prompter:
    """A prompt depends on what its item shows, and on nothing else but, for a hint, its answer."""

    def __init__(
        self,
        benchmark: Benchmark,
        template: str | Path | Template | None = None,
        mode: str = "score",
    ) -> None:
        self.mode = templates.checked_mode(mode)
        origin = "The template" if isinstance(template, Template | None) else template
        loaded = templates.load_template(template)
        self.scope = Scope(benchmark, loaded, origin)
        self.orders = Orders(self.scope, benchmark.columns)
        if loaded.hide and loaded is not template:
            say(
                f"Also hidden, as derived: {', '.join(self.scope.derived) or 'nothing'}. If you "
                "imported a derived column without its inputs, name it in hide too."
            )
        loaded = loaded.in_mode(self.mode, origin).model_copy(update={"hide": self.scope.hide})
        if self.scope.needs_legend:
            loaded = loaded.saying(self.scope.legend())
        self._labels = benchmark.manifest.label_words
        self.template = loaded.described(self.scope.legend(), self._labels)
        self._hours = f"{self.scope.hours:g}"
        asks = self.template.user(self.mode)
        if self.template.wording and self._reworded(asks) == asks:
            raise SupmimicError(
                f"{origin}: wording paraphrases the shipped question, and this template has its "
                "own. Leave out wording, and write a template for each of your paraphrases."
            )
        self._titles = dict(benchmark.topics.select("diagnosis_id", "title").iter_rows())
        self._examples = self._solved(benchmark, origin) if self.template.examples else ""

    def record(self, stay_id: int, edits: str | None = None, about: str | None = None) -> str:
        """`about` is the diagnosis in question, which matters only under `top_only`."""
        return self.scope.text(stay_id, edits, about)

    def shown(self, question: Question, answers: Sequence[str] = ()) -> dict[str, str]:
        """The text of each of its records by placeholder, in the turn after these answers."""
        if question.panels:
            return {"record": self.orders.newly_shown(question, answers)}
        about = question.diagnosis_id
        records = {"record": self.record(question.stay_id, question.edits, about)}
        if question.other_stay_id is not None:
            records["other_record"] = self.record(question.other_stay_id, about=about)
        return records

    def records(self, question: Question) -> str:
        """All that an item shows of its patients, for a judge or a reviewer."""
        first, *second = self.shown(question).values()
        return f"First patient:\n{first}\n\nSecond patient:\n{second[0]}" if second else first

    def question(self, question: Question) -> str:
        """The user's message without its records."""
        records = {"record": "[the record]", "other_record": "[the second patient's record]"}
        asking = (
            paragraph
            for paragraph in self._user(question).split("\n\n")
            for names in [templates.placeholders(paragraph)]
            if "diagnosis" in names or names.isdisjoint(records)
        )
        return fill("\n\n".join(asking), self._words(question) | records) + self._ending(question)

    def lettered(self, choices: Choices) -> Choices:
        """The choices that a question with these lists under letters, if any."""
        may_decline = self.template.cannot_tell and self.mode == "score"
        return choices or (OR_CANNOT_TELL if may_decline else None)

    def conversation(
        self, question: Question, answers: Sequence[str], responses: Sequence[str]
    ) -> list[Message]:
        """The messages up to the question that follows these earlier answers and responses."""
        messages, choices = self.messages(question), question.choices_after(())
        for count, (answer, response) in enumerate(zip(answers, responses, strict=True), 1):
            if not (turn := question.follow_up(answers[:count])):
                raise SupmimicError("A task no longer asks a follow-up that a run has answered.")
            # The one token of mode `score` need not be the choice that counted.
            word = answer_words(self.lettered(choices))[(choices or YES_NO).index(answer)]
            said = word if self.mode == "score" else final_text(response)
            edited = question._replace(edits=turn.edits or question.edits)
            shown = self.shown(edited, answers[:count])
            text = fill(self._reworded(turn.text), self._words(question) | shown)
            messages += [
                {"role": "assistant", "content": said},
                {"role": "user", "content": text + self._how_to_reply(turn.choices)},
            ]
            choices = turn.choices
        return messages

    def messages(self, question: Question) -> list[Message]:
        """The system text, unless the template has none, the user's, and a reply to be scored."""
        values = self._words(question) | self.shown(question)
        if self.template.suggest != "none":
            last = "other_record" if "other_record" in values else "record"
            values[last] += f"\n\n{hint(question, self.template.suggest, self.template.seed)}"
        system, user = self.template.system, self._user(question)
        if question.panels:
            system, user = of_a_part(system), of_a_part(user)
        system, user = fill(system, values), fill(user, values) + self._ending(question)
        # Before the patient, so that all prompts share them, and in no turns of their own, which
        # exports and models without a system role would lose.
        if self._examples and system:
            system = f"{system}\n\n{self._examples}"
        elif self._examples:
            user = f"{self._examples}\n\n{user}"
        texts = {"system": system, "user": user}
        if name := self.continuation(question):
            texts["assistant"] = self._reworded(self.template.reply_start) + name
        return [{"role": role, "content": text} for role, text in texts.items() if text]

    def question_hash(self, question: Question, messages: list[Message]) -> str:
        """Of its first messages, and of what its task may ask and show after them."""
        if not question.item:
            return prompt_hash(messages)
        later = question.later_turns()
        turns = [[*answers, *turn] for answers, turn in later]
        panels = [self.shown(question, answers) for answers, _ in later if question.panels]
        return digest(prompt_hash(messages), turns + panels)[:32]

    def continuation(self, question: Question) -> str:
        """What mode likelihood scores: the title as in mid-sentence, with the space before it."""
        if self.mode != "likelihood":
            return ""
        title = self._titles[question.diagnosis_id].strip()
        return " " + _SENTENCE_CAPITAL.sub(lambda word: word[0].lower(), title)

    def answerable(self, items: pl.DataFrame) -> pl.DataFrame:
        """Without what the template would give away, and findings whose evidence it hides."""
        check_mode_suits(items, self.mode)
        if self.template.top_only:  # the columns could name the right choice
            items = tasks_where(items, lambda question: question.is_yes_or_no)
        if self.template.suggest != "none":
            for task in (task for task in tasks_in(items) if task.has_follow_ups):
                say(
                    f"Left out: the task {task.name} asks follow-ups, and a hint fits one question."
                )
                items = items.remove(task.asked)
        for task in (task for task in tasks_in(items) if task.picks_a_diagnosis):
            text = self.template.system + self.template.user(self.mode, task.name)
            if "diagnosis" in templates.placeholders(text):  # it would be the right choice
                items = items.remove(task.asked)
        hidden = self.scope.unanswerable()
        case = pl.coalesce("pair_id", "item_id")  # it may ask about several
        lost = pl.col("diagnosis_id").is_in(hidden).any().over(case)
        return items.remove(lost) if hidden else items

    def _ending(self, question: Question) -> str:
        """A wording for each mode says itself how to reply, unless there are choices to list."""
        is_bare = question.asker and isinstance(task_named(question.asker).wording, str)
        return self._how_to_reply(question.choices, is_said=not is_bare)

    def _how_to_reply(self, choices: Choices, is_said: bool = False) -> str:
        choices = self.lettered(choices)
        lines = [how_to_reply(choices, self.mode)] if choices or not is_said else []
        lines += [MAY_DECLINE] if self.template.cannot_tell and not choices else []
        return "".join(f"\n{line}" for line in lines)

    def _user(self, question: Question) -> str:
        text = self._reworded(self.template.user(self.mode, question.asker))
        if self.lettered(None):  # the letters take the place of the two words
            return text.replace(HOW_TO_REPLY["score", False], "").rstrip()
        return text

    def _reworded(self, text: str) -> str:
        return reworded(text, self.template.wording, self._labels)

    def _words(self, question: Question) -> dict[str, str]:
        title = self._titles[question.diagnosis_id]
        return {"diagnosis": title, "hours": self._hours, "labels": self._labels}

    def _solved(self, benchmark: Benchmark, origin: object) -> str:
        examples = solved_examples(benchmark, self.template.examples, self.template.seed, origin)
        cases = [
            f"Example {number}\n{self.record(each.stay_id, about=each.diagnosis_id)}\n"
            f'Diagnosis: "{self._titles[each.diagnosis_id]}"\n'
            f"Right answer: {'yes' if each.label else 'no'}"
            for number, each in enumerate(examples, 1)
        ]
        return "\n\n".join(["Solved cases of other patients:", *cases, "End of the solved cases."])


def check_mode_suits(items: pl.DataFrame, mode: str) -> None:
    if mode == "likelihood" and not all(task.by_likelihood for task in tasks_in(items)):
        names = " and ".join(task.name for task in TASKS if task.by_likelihood)
        raise SupmimicError(f"Mode likelihood can answer only {names}.")


def show(
    bench: str | Path | Benchmark,
    item_id: str,
    *,
    mode: str = "score",
    template: str | Path | None = None,
    items: str | Path | None = None,
) -> str:
    """Give the exact prompt of one item.

    Args:
        bench: The benchmark folder.
        item_id: From items.parquet.
        mode: score: one token's probabilities. reason: a rationale in JSON. likelihood: that
            of the diagnosis's name.
        template: The prompt: compact (the default), findings, paper, or a file.
        items: The hard set that holds the item, if it is not one of the benchmark's own.

    Returns:
        The messages that a model gets, each under its role.

    Example:
        >>> item_id = supmimic.open_benchmark("bench").items["item_id"][0]
        >>> supmimic.show("bench", item_id).splitlines()[0]
        '[system]'
    """
    benchmark = open_benchmark(bench)
    known = benchmark.items if items is None else load_hard_set(benchmark, items).items
    found = known.filter(pl.col("item_id").str.to_lowercase() == item_id.strip().lower())
    if found.is_empty():
        raise SupmimicError(
            f"{items or benchmark.path} has no item '{item_id}'. Item ids are in the column "
            f"item_id of its items.parquet; the first is {known['item_id'].first()!s}."
        )
    prompter = Prompter(benchmark, template, mode)
    check_mode_suits(found, prompter.mode)
    [question] = questions_of(found)
    if question.item:
        say("This is the first turn. The viewer shows those that followed a run's answers.")
    messages = prompter.messages(question)
    return "\n\n".join(f"[{message['role']}]\n{message['content']}" for message in messages)


def solved_examples(benchmark: Benchmark, count: int, seed: int, origin: object) -> list["Case"]:
    """A yes and a no for one diagnosis after another, each of another patient, then shuffled."""
    # Late, since it loads the whole of `benchmark/`, which no other prompt needs.
    from supmimic.diagnoses.splits import balanced_cases, in_split

    if not in_split(benchmark, "train").any():
        raise SupmimicError(
            f"{origin}: examples come from a training split, and {benchmark.path} has none. "
            "Build it with --set split.train=0.5, or leave out examples."
        )
    pairs = balanced_cases(benchmark, "train", seed, each_patient_once=True)
    found = [case for pair in islice(pairs, (count + 1) // 2) for case in pair]
    if len(found) < count:
        raise SupmimicError(
            f"{origin}: the training split of {benchmark.path} gives only {len(found)} "
            f"balanced examples, not {count}. Ask for fewer, or raise split.train."
        )
    order = random_stream(seed, "examples").permutation(len(found))
    return [found[place] for place in order[:count]]


def saw_other_prompts(benchmark: Benchmark, run: Run) -> bool:
    """Whether its template now gives other prompts: in another build, or in a changed view."""
    if not run.info.template:
        return False
    prompter = Prompter(benchmark, templates.template_of(run.info), run.info.mode)
    asked = run.answers.join(run.items, on="item_id").unique(["item_id", "prompt_hash"])
    return any(
        prompter.question_hash(question, prompter.messages(question)) != seen
        for question, seen in zip(questions_of(asked), asked["prompt_hash"], strict=True)
    )


def prompt_hash(messages: list[Message]) -> str:
    return digest(messages)[:32]
