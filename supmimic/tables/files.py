"""A table's file, which may be packed with gzip."""

import gzip
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from supmimic.errors import SupmimicError


def unpacked_name(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


def table_named(name: str, files: Iterable[Path]) -> Path | None:
    """In any letter case, packed or not."""
    named = (file for file in files if unpacked_name(file).name.lower() == name.lower())
    return min(filter(Path.is_file, named), default=None)


@contextmanager
def unpacked(path: Path) -> Iterator[IO[bytes]]:
    try:
        with path.open("rb") if unpacked_name(path) == path else gzip.open(path) as file:
            yield cast(IO[bytes], file)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise SupmimicError(
            f"{path} is cut short, damaged or not packed with gzip. Get it again, or rename it."
        ) from None
    except OSError as error:
        raise SupmimicError(f"Cannot read {path}: {error.strerror}.") from None
