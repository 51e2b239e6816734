"""Arguments and flags that several commands share, so that they share names and habits."""

from pathlib import Path
from typing import Annotated

import typer

Bench = Annotated[Path, typer.Argument(metavar="BENCH", help="The benchmark folder.")]
Source = Annotated[
    Path, typer.Argument(metavar="SOURCE", help="The database: its download or version folder.")
]
OutBench = Annotated[Path, typer.Option("--out", help="The benchmark folder to write.")]
Protocol = Annotated[
    str, typer.Option(help="reasoning, strict, paper, demo, or a TOML file of your own.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change one setting; may be repeated."),
]
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same result.")]
Threads = Annotated[
    int | None, typer.Option(min=1, help="Threads to use. Default: all that the job may use.")
]
Memory = Annotated[
    str | None, typer.Option(help="Memory for extraction. Default: 4GB, or the job's allowance.")
]
Model = Annotated[
    str,
    typer.Option(
        metavar="ENGINE/NAME", help="vllm/, hf/, openai/, python/ or baseline/, then a name."
    ),
]
Items = Annotated[
    Path | None, typer.Option(metavar="SET", help="A hard set that `mistakes` wrote, by name.")
]
Limit = Annotated[int | None, typer.Option(min=1, help="Ask at most this many.")]
BaseUrl = Annotated[str | None, typer.Option(help="The server of an openai/ model.")]
AllowRemote = Annotated[
    bool, typer.Option("--allow-remote", help="Let restricted records go to another host.")
]
Mode = Annotated[
    str, typer.Option(help="score: one token's probabilities. reason: a rationale in JSON.")
]
Template = Annotated[
    Path | None, typer.Option(help="The prompt: compact (the default), findings, paper, or a file.")
]
EngineOptions = Annotated[
    list[str] | None,
    typer.Option("--option", metavar="KEY=VALUE", help="For the engine; may be repeated."),
]
Judges = Annotated[
    list[str],
    typer.Option(
        "--judge",
        metavar="ENGINE/NAME",
        help="Repeat it for a committee. For a server of its own, write openai/NAME@URL.",
    ),
]
JudgeOptions = Annotated[
    list[str] | None,
    typer.Option("--judge-option", metavar="KEY=VALUE", help="For the judges' engines."),
]
JudgeTokens = Annotated[int, typer.Option(min=1, help="Of a judge's reply.")]
OutFolder = Annotated[Path, typer.Option("--out", help="The folder to write.")]


def assignments(pairs: list[str] | None) -> dict[str, str]:
    """KEY=VALUE words as a mapping."""
    parsed: dict[str, str] = {}
    for pair in pairs or []:
        key, equals, value = pair.partition("=")
        if not equals:
            raise typer.BadParameter(f"write '{pair}' as KEY=VALUE")
        if parsed.setdefault(key.strip(), value) != value:
            raise typer.BadParameter(f"{key.strip()} is given two values. Give it one.")
    return parsed
