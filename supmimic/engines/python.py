"""python/: the user's own function from prompts to P(yes), or a scikit-learn classifier."""

import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import numpy as np
from pydantic import ConfigDict, PositiveInt

from supmimic._util.hashes import digest, file_hash
from supmimic._util.progress import say
from supmimic.engines.base import YES_NO, Engine, Facts, Reply, Request
from supmimic.engines.final_answer import declines
from supmimic.engines.options import Options
from supmimic.errors import SupmimicError, did_you_mean

CONTRACT = "It must take a list of prompts, and return one P(yes) from 0 to 1 for each."


class PythonOptions(Options):
    model_config = ConfigDict(extra="forbid")
    operational = frozenset({"batch_size"})

    batch_size: PositiveInt = 256  # prompts in one call, and so the most that a kill can lose


class PythonEngine(Engine):
    """Without `code`, `name` is FILE.py:NAME.

    A classifier reads no prompt, so it is only held here, and `runs` fits it.
    """

    prefix = "python"
    options_type = PythonOptions
    options: PythonOptions
    in_process = True  # the user's own code could open the benchmark's folder just as well

    def __init__(self, name: str, options: Options, code: Any = None) -> None:
        self._given, self._file = code, None
        if code is None:
            self._file, self._variable = _place(name)
            name = f"{self._file.name}:{self._variable}"  # names are published
        super().__init__(name, options)
        self.batch_size = self.options.batch_size

    @cached_property
    def code(self) -> Any:
        """The file runs only now, so that a caller can first decide whether to trust it."""
        return self._checked(_loaded(self._file, self._variable) if self._file else self._given)

    @property
    def is_classifier(self) -> bool:
        return _is_estimator(self.code)

    @cached_property
    def revision(self) -> str | None:
        """Tells an edit to the file or the function. Only answers can tell what else changed."""
        if self._file:
            return f"file-{file_hash(self._file)[:16]}"
        body = getattr(self._given, "__code__", None)
        return f"function-{digest(_without_places(body))[:16]}" if body else None

    def identity(self) -> dict[str, Any]:
        return {"model": self.model, "revision": self.revision}

    def start(self, requests: Sequence[Request]) -> None:
        # The requests come first: a stored grading may name a file that the user never did.
        if any(request.max_tokens for request in requests) or self.is_classifier:
            raise SupmimicError(f"{self.model} gives probabilities, and can write no text.")
        if any(request.words != YES_NO for request in requests):
            raise SupmimicError(f"{self.model} gives P(yes), and no other choice.")

    def stream(self, requests: Sequence[Request]) -> Iterator[dict[int, Reply]]:
        for first in range(0, len(requests), self.batch_size):
            batch = requests[first : first + self.batch_size]
            prompts = ["\n\n".join(each["content"] for each in asked.messages) for asked in batch]
            with own_code(self.model):
                returned = self.code(prompts)
                returned = list(returned) if isinstance(returned, Iterator) else returned
            declined = {}
            if isinstance(returned, list | tuple):
                texts = {at: each for at, each in enumerate(returned) if isinstance(each, str)}
                declined = {first + at: Reply(text) for at, text in texts.items() if declines(text)}
                returned = [0 if at in declined else p for at, p in enumerate(returned, first)]
            p_yes = enumerate(probabilities(returned, len(batch), self.model).tolist(), first)
            yield {at: Reply("", yes_mass=p, no_mass=1 - p) for at, p in p_yes} | declined

    def facts(self) -> Facts:
        return Facts(revision=self.revision)

    def _checked(self, code: Any) -> Any:
        if isinstance(code, type):
            raise SupmimicError(f"{self.model} is a class. Give an instance: {code.__name__}().")
        if not _is_estimator(code):
            if not callable(code):
                raise SupmimicError(
                    f"{self.model} is a {type(code).__name__}. A model is a name, a function from "
                    "a list of prompts to a list of P(yes), or a scikit-learn classifier."
                )
            return code
        if not hasattr(code, "predict_proba"):
            raise SupmimicError(
                f"{self.model} has no predict_proba. If it is a classifier, wrap it in "
                "sklearn.calibration.CalibratedClassifierCV."
            )
        from sklearn.base import clone

        if hasattr(code, "classes_"):
            say(f"{self.model} is fitted already. Only its parameters are used, to fit it afresh.")
        with own_code(self.model, has_records=False):
            return clone(code)


@contextmanager
def own_code(model: str, *, has_records: bool = True) -> Iterator[None]:
    """Says what the user's code raised, and where. Its own message may quote a record."""
    try:
        yield
    except (Exception, SystemExit) as error:
        places = [
            f" at {Path(frame.filename).name}, line {frame.lineno}"
            for frame in traceback.extract_tb(error.__traceback__)
            if not {"supmimic", "site-packages", "contextlib.py"} & {*Path(frame.filename).parts}
        ]
        kind = type(error).__name__
        raised = f"{model} raised {kind}{''.join(places[-1:])}"
        # scikit-learn raises the one exception before it looks at the data.
        if not has_records or kind == "InvalidParameterError":
            raise SupmimicError(f"{raised}: {error}") from None
        raise SupmimicError(
            f"{raised}. Its message is left out, since it may quote a patient's record. To see "
            "it, call your code yourself: `supmimic.show` gives a prompt."
        ) from None


def probabilities(returned: Any, count: int, model: str) -> np.ndarray:
    """`count` numbers from 0 to 1. No value is quoted, since it may come from a record."""
    try:
        values = np.asarray(returned.tolist() if hasattr(returned, "tolist") else returned)
    except (ValueError, TypeError, RuntimeError):  # ragged, or tensors that numpy cannot read
        values = np.empty(1, dtype=object)
    if values.ndim == 0:
        problem = f"a {type(returned).__name__}, and no list"
    elif values.dtype.kind not in "biuf":
        problem = "values that are not numbers, such as text or None"
    elif len(values) != count:
        problem = f"{len(values):,} values for {count:,} prompts"
    elif values.size != count:
        problem = f"{values.size // count} numbers for each prompt (of predict_proba, take [:, 1])"
    elif unknown := np.isnan(values).sum():
        problem = f"NaN for {unknown:,} of {count:,} questions"
    elif outside := ((values < 0) | (values > 1)).sum():
        problem = f"a value outside 0 to 1 for {outside:,} of {count:,} questions"
    else:
        return values.astype(float).ravel()
    raise SupmimicError(f"{model} returned {problem}. {CONTRACT}")


def _without_places(part: Any) -> Any:
    """Compiled code, less its file and lines: a notebook's differ each time that it starts."""
    if isinstance(part, CodeType):
        return [part.co_code.hex(), part.co_names, *map(_without_places, part.co_consts)]
    return sorted(map(repr, part)) if isinstance(part, frozenset) else repr(part)


def _is_estimator(code: Any) -> bool:
    return hasattr(code, "fit") and hasattr(code, "get_params")


def _place(place: str) -> tuple[Path, str]:
    path, _, name = (part.strip() for part in place.rpartition(":"))
    if not path.lower().endswith(".py") or not name:
        raise SupmimicError(
            f"'python/{place}' names no model. Write python/FILE.py:NAME, where NAME is a function "
            "or a scikit-learn classifier in that file."
        )
    file = Path(path).expanduser().resolve()
    if not file.is_file():
        raise SupmimicError(f"There is no file {file}, which python/{place} names.")
    return file, name


def _loaded(file: Path, name: str) -> Any:
    # Not under the file's own name, which may be that of a library.
    module = ModuleType(f"_supmimic_model_{file.stem.replace('.', '_')}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    with own_code(f"python/{file.name}", has_records=False):
        # An import would trust its bytecode cache, which misses an edit within the same second.
        exec(compile(file.read_bytes(), file, "exec"), vars(module))
    if vars(module).get(name) is None:
        names = [each for each in vars(module) if not each.startswith("_") and each != name]
        raise SupmimicError(f"{file} defines no '{name}'.{did_you_mean(name, names)}")
    return vars(module)[name]
