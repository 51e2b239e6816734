"""`supmimic doctor`."""

from pathlib import Path
from typing import Annotated

import typer

import supmimic
from supmimic.cli import options


def doctor(
    source: Annotated[
        Path | None, typer.Argument(metavar="[SOURCE]", help="A database's folder to check.")
    ] = None,
    out: Annotated[Path, typer.Option(help="Where the benchmark will go.")] = Path(),
    verify: Annotated[
        bool, typer.Option("--verify", help="Also compare the tables with PhysioNet's checksums.")
    ] = False,
    overrides: options.Overrides = None,
    model: Annotated[
        str | None,
        typer.Option(metavar="ENGINE/NAME", help="A model to try on a few made-up records."),
    ] = None,
    base_url: options.BaseUrl = None,
    option: options.EngineOptions = None,
) -> None:
    """Check a source, memory, disk, engines and GPUs, and try a model."""
    checks = supmimic.doctor(
        source,
        out=out,
        verify=verify,
        overrides=options.assignments(overrides),
        model=model,
        base_url=base_url,
        options=options.assignments(option),
    )
    for check in checks:
        print(f"{check.status:<9}{check.subject:<11}{check.detail}")
    if any(check.status == "problem" for check in checks):
        raise typer.Exit(1)
