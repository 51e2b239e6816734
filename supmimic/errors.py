"""The one error that users are meant to see."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from supmimic._util.plain_text import printable

if TYPE_CHECKING:  # the command line imports this module, and must start quickly
    from pydantic import ValidationError


class SupmimicError(Exception):
    """Bad input or a refused action. The message names the file, the cause and the remedy.

    Messages never quote a patient's record.
    """

    def __str__(self) -> str:
        return printable(super().__str__())


@contextmanager
def without_quotes(origin: object, *kinds: type[Exception]) -> Iterator[None]:
    """Around code that reads records: a library's error may quote the value that it failed on.

    Any error but ours and the system's, or only those of `kinds`, is told by its type and place.
    """
    try:
        yield
    except (SupmimicError, OSError, MemoryError):
        raise
    except Exception as error:
        if kinds and not isinstance(error, kinds):
            raise
        frames, package = traceback.extract_tb(error.__traceback__), Path(__file__).parent
        ours = [each for each in frames if Path(each.filename).is_relative_to(package)]
        place = f"{Path(ours[-1].filename).name}, line {ours[-1].lineno}"
        raise SupmimicError(
            f"Cannot read {origin}: {type(error).__name__} in {place}. Its text is not shown, "
            "since it may quote a record. Save the data again, or report this message."
        ) from None


def describe_invalid(error: "ValidationError") -> str:
    """Say which fields are wrong and why, without echoing their values."""
    problems = []
    for problem in error.errors(include_input=False):
        field = ".".join(str(part) for part in problem["loc"])
        reason = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            reason = "unknown name"
        problems.append(f"{field}: {reason}" if field else reason)
    return "; ".join(problems[:5])
