"""Prompt templates: a view, and text with a few placeholders and no logic."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from supmimic._util.definitions import Section, known_keys, read_text, read_toml, shipped, validated
from supmimic.errors import SupmimicError, did_you_mean
from supmimic.prompts.pressure import WORDINGS
from supmimic.prompts.views import ALL_LISTED, FIVE_VALUES, VIEWS
from supmimic.store import RunInfo
from supmimic.tasks import TASKS, task_named

Mode = Literal["score", "reason", "likelihood"]

MODES: tuple[Mode, ...] = ("score", "reason")  # those that put a question, which a task can word
ALL_MODES: tuple[Mode, ...] = (*MODES, "likelihood")
TEXTS = ("system", *ALL_MODES)
ONE_DIAGNOSIS = ", and one diagnosis"  # of the default system text
SHIPPED = ("compact", "findings", "paper")
STYLE_WORDS = {
    "sentences": "every column in sentences",
    "json": "JSON",
    "findings": "findings only",
}
ORDERS = ("fixed", "shuffled")
HINTS = ("none", "wrong", "right")
NAMES = ("record", "diagnosis", "hours", "labels", "view")
MAX_TEMPLATE_BYTES = 1 << 20
MAX_EXAMPLES = 100
# One word in braces. The braces of a JSON example hold more than that, so they stay text.
PLACEHOLDER = re.compile(r"\{\{ *(\w+) *\}\}|\{ *(\w+) *\}")


def _one_of(written: object, names: Iterable[str]) -> str:
    if (name := str(written).strip().lower()) not in names:
        raise ValueError(f"'{name}' is unknown.{did_you_mean(name, names)} Give {', '.join(names)}")
    return name


def _names(written: object) -> object:
    return list(filter(str.strip, written.split(","))) if isinstance(written, str) else written


def _wordings(written: object) -> object:
    if not isinstance(written, dict):
        raise ValueError("write each as a table, such as [tasks.NAME]")
    worded = [task.name for task in TASKS if task.wording]
    found = {}
    for name, texts in written.items():
        if (name := name.lower()) not in worded:
            raise ValueError(
                f"'{name}' is no task with a wording of its own.{did_you_mean(name, worded)} "
                f"Those are: {', '.join(worded) or 'none'}"
            )
        if not isinstance(texts, dict):
            raise ValueError(f"write score or reason under [tasks.{name}]")
        found[name] = {_one_of(mode, MODES): text for mode, text in texts.items()}
    return found


class Template(Section):
    """docs/views.md explains the fields. A new one needs a default that changes no prompt."""

    style: Annotated[str, BeforeValidator(lambda written: _one_of(written, VIEWS))]
    system: str
    score: str
    reason: str
    likelihood: str
    reply_start: str
    hide: Annotated[tuple[str, ...], BeforeValidator(_names)] = ()
    top_only: bool = False
    order: Annotated[str, BeforeValidator(lambda written: _one_of(written, ORDERS))] = "fixed"
    ranges: bool = False
    hours: int | None = Field(default=None, ge=1)
    examples: int = Field(default=0, ge=0, le=MAX_EXAMPLES, strict=True)
    suggest: Annotated[str, BeforeValidator(lambda written: _one_of(written, HINTS))] = "none"
    wording: int = Field(default=0, ge=0, le=WORDINGS, strict=True)
    cannot_tell: bool = False
    seed: int = 0
    tasks: Annotated[dict[str, dict[Mode, str]], BeforeValidator(_wordings)] = {}

    @model_validator(mode="after")
    def _placeholders_are_known_and_present(self) -> Self:
        for mode in MODES:
            _check(self.system + self.user(mode), {"record", "diagnosis"}, f"mode {mode}")
        for task, texts in self.tasks.items():
            for mode, text in texts.items():
                needed = placeholders(_wording(task, mode)) - {"hours", "labels"}
                _check(self.system + text, needed, f"{task} in mode {mode}")
        return self

    def user(self, mode: Mode, asker: str | None = None) -> str:
        """The user message of a mode: the template's, or that of a task with its own wording."""
        if asker:
            return self.tasks.get(asker, {}).get(mode) or _wording(asker, mode)
        return getattr(self, mode)

    def in_mode(self, mode: Mode, origin: object = "The template") -> Self:
        """Mode likelihood is checked only here: a template for the other modes need not suit it."""
        if mode != "likelihood":
            return self
        try:
            if self.top_only or "diagnosis" in placeholders(self.system + self.likelihood):
                raise ValueError(
                    "mode likelihood compares names after one prompt, which cannot depend on the "
                    "diagnosis. Leave out top_only, and {diagnosis} from the keys system and "
                    "likelihood of a TOML file"
                )
            if self.suggest != "none" or self.cannot_tell:
                raise ValueError(
                    "mode likelihood asks for no answer, so none can be suggested or declined. "
                    "Leave out suggest and cannot_tell"
                )
            _check(self.system + self.likelihood, {"record"}, "mode likelihood")
            if not self.reply_start.strip() or placeholders(self.reply_start):
                raise ValueError("reply_start must be the words before a name, with no placeholder")
        except ValueError as error:
            raise SupmimicError(f"{origin}: {error}.") from None
        system, start = self.system.replace(ONE_DIAGNOSIS, ""), self.reply_start.strip()
        return self.model_copy(update={"system": system, "reply_start": start})

    def stored(self, mode: Mode) -> dict[str, Any]:
        """For run.json and the settings' hash: only what changes a prompt of this mode."""
        unused = {"tasks", *ALL_MODES} - {mode}
        if mode != "likelihood":
            unused.add("reply_start")
        if self.order == "fixed" and not self.examples and self.suggest != "wrong":
            unused.add("seed")
        fields = self.model_dump(mode="json", exclude=unused, exclude_defaults=True)
        tasks = {task: {mode: texts[mode]} for task, texts in self.tasks.items() if mode in texts}
        return fields | ({"tasks": tasks} if tasks else {})

    def saying(self, legend: str) -> "Template":
        """With a place for a legend that no record can do without, unless it is said already."""
        is_said = any(legend in getattr(self, name) for name in TEXTS)
        return self if is_said else _with_a_place_for_the_view(self, always=True)

    def described(self, legend: str, labels: str) -> Self:
        """With {view} and {labels} filled in, since a run must store what it said and asked."""

        def filled(text: str) -> str:
            done = fill(text, {"view": legend, "labels": labels})
            return done.strip() if "view" in placeholders(text) else done

        texts: dict[str, Any] = {name: filled(getattr(self, name)) for name in TEXTS}
        texts["tasks"] = {
            task: {mode: filled(text) for mode, text in wording.items()}
            for task, wording in self.tasks.items()
        }
        return self.model_copy(update=texts)


def load_template(template: str | Path | Template | None = None) -> Template:
    """A shipped template by name, or the user's file over the default one.

    A file that is not TOML is the user message, in every mode.
    """
    if isinstance(template, Template):
        return template
    name = str(template or SHIPPED[0]).lower()
    path = shipped("eval", "prompts", f"{name}.toml") if name in SHIPPED else Path(str(template))
    if not path.is_file():
        near = [*SHIPPED, *(each.name for each in path.parent.glob("*.t[ox]*"))]
        raise SupmimicError(
            f"No template '{template}'.{did_you_mean(path.name, near)} "
            f"Give {', '.join(SHIPPED)} or the path of a file."
        )
    text = read_text(path, MAX_TEMPLATE_BYTES).strip()
    if path.suffix.lower() == ".toml":
        changes = known_keys(read_toml(path), Template.model_fields, path)
    else:
        changes = dict.fromkeys(ALL_MODES, text)
    if not (text and changes):
        raise SupmimicError(f"{path} is empty. Write the prompt in it, or leave out --template.")
    return _with_a_place_for_the_view(validated(Template, _default() | changes, path))


def template_of(run: RunInfo) -> Template:
    """The template that a run was asked with. Its texts are final: nothing is added to them."""
    return Template.model_construct(**_default()).model_copy(
        update=run.template | {"hide": tuple(run.template.get("hide", ()))}
    )


def view_in_words(template: Template) -> str:
    """The template's view in a few words, for the report."""
    examples = f"{template.examples} solved example{'s' * (template.examples > 1)}"
    holds = {
        STYLE_WORDS.get(template.style, template.style): True,
        f"without {', '.join(template.hide)} and what is derived": bool(template.hide),
        f"first {template.hours} h, without the scores": bool(template.hours),
        "top K only": template.top_only,
        "shuffled": template.order == "shuffled",
        "reference ranges": template.ranges,
        examples: template.examples > 0,
        f"{template.suggest} hint": template.suggest != "none",
        f"wording {template.wording}": template.wording > 0,
        "may say “Cannot tell”": template.cannot_tell,
        f"seed {template.seed}": template.seed != 0,
    }
    return "; ".join(words for words, applies in holds.items() if applies)


def placeholders(text: str) -> set[str]:
    return set(map(_name, PLACEHOLDER.finditer(text)))


def checked_mode(mode: str) -> Mode:
    for known in ALL_MODES:
        if mode.strip().lower() == known:
            return known
    raise SupmimicError(f"There is no mode '{mode}'. Give {' or '.join(ALL_MODES)}.")


def fill(text: str, values: Mapping[str, str]) -> str:
    """Fills placeholders in one pass, so that braces inside a value stay as they are."""
    return PLACEHOLDER.sub(lambda match: values.get(_name(match), match[0]), text)


def _wording(task: str, mode: Mode) -> str:
    wording = task_named(task).wording
    return wording if isinstance(wording, str) else wording[mode]


def _default() -> dict[str, Any]:
    return read_toml(shipped("eval", "prompts", f"{SHIPPED[0]}.toml"))


def _with_a_place_for_the_view(template: Template, *, always: bool = False) -> Template:
    """A user's own text gets {view} wherever it could otherwise mislead the model."""
    options = template.hide or template.top_only or template.ranges or template.order != "fixed"
    options = options or bool(template.hours) or always
    if template.style == "table" and not options:
        return template
    texts = {name: getattr(template, name) for name in TEXTS}
    for name, text in texts.items():  # what was copied from the default, and is now false
        for claim in (f"{FIVE_VALUES} {ALL_LISTED}", FIVE_VALUES, ALL_LISTED):
            written = r"\s+".join(map(re.escape, claim.split()))
            text = re.sub(written, "" if "view" in placeholders(text) else "{view}", text)
        texts[name] = text
    if not any("view" in placeholders(text) for text in texts.values()):
        if template.style == "sentences" and not options:  # they explain themselves
            return template
        if texts["system"]:
            texts["system"] += " {view}"
    if "view" in placeholders(texts["system"]):
        return template.model_copy(update=texts)

    def opened(text: str) -> str:
        return text if "view" in placeholders(text) else "{view}\n\n" + text

    tasks = {
        task.name: {mode: opened(template.user(mode, task.name)) for mode in MODES}
        for task in TASKS
        if task.wording
    }
    users: dict[str, Any] = {mode: opened(texts[mode]) for mode in ALL_MODES}
    return template.model_copy(update={**users, "tasks": tasks})


def _check(text: str, needed: set[str], of: str) -> None:
    used, known = placeholders(text), [*NAMES, *sorted(needed - set(NAMES))]
    if unknown := sorted(used - set(known)):
        listed = ", ".join(f"{{{name}}}" for name in known)
        raise ValueError(f"there is no placeholder {{{unknown[0]}}}. Use {listed}")
    if missing := sorted(needed - used):
        raise ValueError(f"the prompt of {of} must contain {{{missing[0]}}}")


def _name(placeholder: re.Match[str]) -> str:
    return (placeholder[1] or placeholder[2]).lower()
