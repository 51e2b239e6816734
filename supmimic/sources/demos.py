"""Tells an open demo by the content of every table. Ids prove nothing: the full data has them."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from isal import igzip, isal_zlib

from supmimic._util.definitions import read_toml
from supmimic._util.hashes import file_hash

DIGESTS = Path(__file__).with_name("demos.toml")
MAX_TABLE_BYTES = 256 << 20  # no demo's table is larger, even unpacked
BLOCK_BYTES = 1 << 20


def is_demo(name: str, files: Iterable[Path]) -> bool:
    """Smallest first, so that any other source is known before a large file is opened."""
    known = {digest for table in read_toml(DIGESTS)[name].values() for digest in table}
    return all(
        file.stat().st_size <= MAX_TABLE_BYTES
        and (file_hash(file) in known or text_hash(file) in known)
        for file in sorted(files, key=lambda file: file.stat().st_size)
    )


def unofficial(input_hashes: Mapping[str, str]) -> list[str]:
    """A demo's tables that were not read from PhysioNet's own file."""
    official = {table[0] for demo in read_toml(DIGESTS).values() for table in demo.values()}
    return [name for name, found in input_hashes.items() if found not in official]


def text_hash(path: Path) -> str | None:
    """SHA-256 of the unpacked bytes without carriage returns. None if damaged or too large."""
    sha = hashlib.sha256()
    with path.open("rb") as file:
        text = igzip.open(file) if file.peek().startswith(b"\x1f\x8b") else file
        try:
            for _ in range(MAX_TABLE_BYTES // BLOCK_BYTES):
                if not (block := text.read(BLOCK_BYTES)):
                    return sha.hexdigest()
                sha.update(block.replace(b"\r", b""))
        except (EOFError, igzip.BadGzipFile, isal_zlib.error):  # type: ignore[misc]  # wrong stub
            return None  # the scan will name the fault
    return None
