"""Finds and reads the data that defines the benchmark: sql/, features/, pairs/ and eval/."""

import io
import tomllib
from collections.abc import Collection, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from supmimic.errors import SupmimicError, describe_invalid, did_you_mean

PACKAGE = Path(__file__).parents[1]
# Inside the wheel, or the repository's root in an editable install.
ROOT = PACKAGE / "_data" if (PACKAGE / "_data").is_dir() else PACKAGE.parent
MAX_DEFINITION_BYTES = 10 << 20

Model = TypeVar("Model", bound=BaseModel)


class Section(BaseModel):
    """A table of a user's file, in which an unknown name is a mistake."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def shipped(*parts: str) -> Path:
    return ROOT.joinpath(*parts)


@cache
def shipped_words(name: str) -> dict[str, Any]:
    """The file of this name in eval/."""
    return read_toml(shipped("eval", f"{name}.toml"))


def filled(words: Any, /, **values: object) -> Any:
    """A shipped text, or a list or table of them, with `values` in its braces."""
    if isinstance(words, dict):
        return {key: filled(each, **values) for key, each in words.items()}
    if isinstance(words, list):
        return [filled(each, **values) for each in words]
    return words.format(**values)


def read_bytes(path: Path, max_bytes: int = MAX_DEFINITION_BYTES) -> bytes:
    try:
        if path.stat().st_size > max_bytes:
            raise SupmimicError(f"{path} is over the limit of {max_bytes >> 20} MB for this file.")
        return path.read_bytes()
    except OSError as error:
        raise SupmimicError(f"Cannot read {path}: {error.strerror}.") from None


def read_text(path: Path, max_bytes: int = MAX_DEFINITION_BYTES) -> str:
    """A text file that a person wrote."""
    return decoded(read_bytes(path, max_bytes), path)


def decoded(content: bytes, path: Path) -> str:
    """With every kind of line end as a newline."""
    try:
        return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise SupmimicError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise SupmimicError(
            f"{path} is not valid TOML: {error}. Put text in straight quotes (single ones around "
            "a Windows path), and write numbers with a decimal point."
        ) from None
    except RecursionError:
        raise SupmimicError(f"{path} is nested too deeply to be a definition file.") from None


def lower_keys(table: dict[str, Any], origin: object) -> dict[str, Any]:
    """A table of a user's file with its names in lower case. The tables within it stay as is."""
    lowered = {key.strip().lower(): value for key, value in table.items()}
    if len(lowered) < len(table):
        raise SupmimicError(f"{origin} has two names that differ only in letter case. Remove one.")
    return lowered


def all_keys_lower(content: Any, origin: object) -> Any:
    """The content of a user's file with the names at every level in lower case."""
    if isinstance(content, list):
        return [all_keys_lower(value, origin) for value in content]
    if not isinstance(content, dict):
        return content
    return {key: all_keys_lower(each, origin) for key, each in lower_keys(content, origin).items()}


def as_list(value: Any) -> list[Any]:
    """Where a user may give one value or several."""
    return list(value) if isinstance(value, list | tuple) else [value]


def flattened(content: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The values of nested tables under their dotted names."""
    for name, value in content.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def known_keys(table: Any, keys: Collection[str], origin: object) -> dict[str, Any]:
    """A table whose names are among `keys`, in any letter case and with - for _."""
    if not isinstance(table, dict):
        raise SupmimicError(f"{origin} must be a table of keys, under its heading in brackets.")
    found = {name.strip().lower().replace("-", "_"): value for name, value in table.items()}
    if len(found) < len(table):
        raise SupmimicError(f"{origin} has one key in two spellings. Remove one.")
    for name in sorted(found.keys() - keys):
        raise SupmimicError(
            f"{origin}: {name}: unknown name.{did_you_mean(name, keys)} Keys: {', '.join(keys)}."
        )
    return found


def validated(model: type[Model], content: Any, origin: object) -> Model:
    """`content` as a `model`, or an error that names `origin` and the wrong fields."""
    try:
        return model.model_validate(content)
    except ValidationError as error:
        raise SupmimicError(f"{origin}: {describe_invalid(error)}.") from None
