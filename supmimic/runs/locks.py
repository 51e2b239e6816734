"""Makes a command wait for another that asks the same. A lock ends with its process."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from supmimic._util.progress import say
from supmimic.runs.subsets import Shard
from supmimic.store import files

WHOLE = Shard()


@contextmanager
def one_at_a_time(folder: Path, work: str, share: Shard = WHOLE) -> Iterator[None]:
    """Waits for whoever holds a share of `folder` that overlaps this one, then holds it."""
    own = FileLock(folder / f"{share.index}-of-{share.count}")
    while True:
        with FileLock(folder / files.LOCK):
            busy = next(filter(_is_held, _overlapping(folder, share)), None)
            if not busy:
                own.acquire()
                break
        say(f"Another command is at work on {work}. This one waits for it to end.")
        with FileLock(busy):
            pass
    try:
        yield
    finally:
        own.release()


def _overlapping(folder: Path, share: Shard) -> Iterator[Path]:
    for file in folder.glob("[0-9]*-of-*[0-9]"):
        index, count = map(int, file.name.split("-of-"))
        if (index - share.index) % math.gcd(count, share.count) == 0:
            yield file


def _is_held(file: Path) -> bool:
    try:
        with FileLock(file, blocking=False):
            return False
    except Timeout:
        return True
