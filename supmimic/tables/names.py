"""Column names, whatever their letter case, spacing and punctuation."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from supmimic.errors import SupmimicError


@lru_cache(maxsize=10_000)  # a wide header is searched once for every spelling
def name_key(name: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def name_words(name: str) -> str:
    """ "hadm id" of hadm_id, HADM-ID and hadmId."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+", parted.casefold()))


@dataclass(frozen=True)
class Header:
    """Tells the header from the titles above it: it has one spelling of each required column."""

    path: Path
    required: Sequence[Sequence[str]]

    def names(self, row: Iterable[str | None]) -> list[str] | None:
        """The columns' names if this row is the header. Unnamed columns have an empty one."""
        names = [" ".join((cell or "").split()) for cell in row]
        keys = set(map(name_key, names))
        if any(keys.isdisjoint(map(name_key, spellings)) for spellings in self.required):
            return None
        if twice := [name for name, count in Counter(names).items() if name and count > 1]:
            # By number, since in a file without a header this row may be a record.
            first, second, *_ = (n for n, name in enumerate(names, 1) if name == twice[0])
            raise SupmimicError(
                f"{self.path}: columns {first} and {second} have the same name. Rename one."
            )
        return names
