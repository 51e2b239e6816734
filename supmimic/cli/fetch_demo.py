"""`supmimic fetch-demo`."""

from pathlib import Path
from typing import Annotated

import typer

import supmimic
from supmimic.cli import options


def fetch_demo(
    out: options.OutFolder = Path("mimic-iv-demo"),
    url: Annotated[str | None, typer.Option(help="A mirror. Default: PhysioNet.")] = None,
) -> None:
    """Download the open 100-patient MIMIC-IV demo and verify its checksums."""
    folder = supmimic.fetch_demo(out, url=url)
    print(f"Wrote {folder}: the MIMIC-IV demo (ODbL).")
