"""The command line. A command's flags and their help come from the public function of its name."""

import inspect
import re
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import docstring_parser
import typer
from typer.core import TyperGroup, TyperOption

import supmimic
from supmimic.cli.commands import COMMANDS, GROUPS
from supmimic.errors import PrintableStream, SupmimicError, printable

# Rich tracebacks can print local variables, and those hold patient records.
PLAIN: dict[str, Any] = {
    "add_completion": False,
    "rich_markup_mode": None,
    "pretty_exceptions_enable": False,
}
METAVARS = {
    **dict.fromkeys(["--model", "--judge", "--patient", "--retest"], "ENGINE/NAME"),
    **dict.fromkeys(["--run", "--replicate-on"], "RUN"),
    **dict.fromkeys(["--set", "--option", "--judge-option"], "KEY=VALUE"),
    **dict.fromkeys(["--protocol", "--template", "--disease"], "NAME|FILE"),
    "--items": "SET",
    "--label": "RUN=LABEL",
    "--patch": "TEXT",
    "--shard": "I/N",
    "--vary": "KEY=A,B,...",
}
BETWEEN_VALUES = re.compile(r",(?![^\[]*\])")  # a comma that is not inside brackets


def main() -> None:
    try:
        app(prog_name="supmimic")
    except SupmimicError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(printable(f"Error: {error}. Mend that, then run the same command again."))
    except Exception as error:
        places = "".join(traceback.format_tb(error.__traceback__))
        sys.exit(
            f"{printable(places)}Error: an unexpected {type(error).__name__}. Its text is not "
            "shown, since it may quote a record. The Python function of this command shows it."
        )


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


def _value_lists(pairs: list[str]) -> dict[str, list[str]]:
    """KEY=A,B words as a mapping to lists."""
    values: dict[str, list[str]] = {}
    for pair in pairs:
        for key, listed in assignments([pair]).items():
            values.setdefault(key, []).extend(BETWEEN_VALUES.split(listed))
    return values


def _load_plugins(files: list[str] | None) -> None:
    if files:
        from supmimic import plugins  # which imports pydantic

        plugins.load(files)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"supmimic {version('supmimic')}")
        raise typer.Exit


Plugins = Annotated[
    list[str] | None,
    typer.Option(
        "--plugin",
        metavar="FILE",
        help="A Python file that adds tasks, views or engines. May be repeated.",
    ),
]
Version = Annotated[
    bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
]


class _Group(TyperGroup):
    """Lists stand-ins, and loads only the command that is run: its imports take a second."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, command, words = super().resolve_command(ctx, args)
        if command and not isinstance(command, TyperGroup):
            command = command_named(f"{self.name} {name}" if ctx.parent else str(name))
            _refuse_repeated_flags(command, ctx, words)
        return name, command, words

    def invoke(self, ctx: Any) -> Any:
        try:
            with redirect_stdout(sys.stdout if ctx.parent else PrintableStream(sys.stdout)):
                return super().invoke(ctx)
        except typer.BadParameter as error:
            error.message = printable(error.message)
            raise


def _refuse_repeated_flags(command: Any, parent: Any, words: list[str]) -> None:
    """The parser would keep the last value. Words that it cannot read are left for it to refuse."""
    context = command.context_class(command, parent, command.name, resilient_parsing=True)
    _, _, given = command.make_parser(context).parse_args(list(words))
    for flag, times in Counter(given).items():
        if times > 1 and isinstance(flag, TyperOption) and not (flag.multiple or flag.is_flag):
            context.fail(
                f"{flag.opts[0]} takes one value, and was given {times} times. "
                "Give it once, or run the command once for each value."
            )


def command_named(name: str) -> Any:
    """The command `name`, made from its function's signature and docstring."""
    function = getattr(supmimic, re.sub("[ -]", "_", name))
    documented = docstring_parser.parse(inspect.getdoc(function) or "")
    helps = {each.arg_name: " ".join(str(each.description).split()) for each in documented.params}
    parameters = inspect.signature(function).parameters
    arguments = dict(zip(parameters, COMMANDS[name].arguments, strict=False))

    def run(plugin: list[str] | None, **given: Any) -> None:
        _load_plugins(plugin)
        given = {key: value for key, value in given.items() if value not in (None, [])}
        for key, value in given.items():
            if Mapping in _types(parameters[key].annotation):
                given[key] = _value_lists(value) if key == "vary" else assignments(value)
        defaults = {key: each.default for key, each in parameters.items()}
        COMMANDS[name].show(function(**given), SimpleNamespace(**defaults | given))

    flags = [_flag(each, helps[key], arguments.get(key)) for key, each in parameters.items()]
    last = inspect.Parameter("plugin", flags[0].kind, default=None, annotation=Plugins)
    vars(run)["__signature__"] = inspect.Signature([*flags, last])
    run.__annotations__ = {each.name: each.annotation for each in [*flags, last]}
    single = typer.Typer(**PLAIN)
    single.command(name.split()[-1], help=documented.description)(run)
    return typer.main.get_command(single)


def _flag(parameter: inspect.Parameter, help: str, argument: str | None) -> inspect.Parameter:
    """As Typer wants it. With `argument`, which is its name in the usage, it has no flag."""
    types = _types(parameter.annotation)
    flag, default = f"--{parameter.name.replace('_', '-')}", parameter.default
    kind: Any = next((types[each] for each in (bool, int, float, Literal) if each in types), str)
    if Mapping in types or Sequence in types:
        kind, default = list[str], default or None
        flag = "--set" if flag == "--overrides" else flag.removesuffix("s")
        help += " May be repeated."
    if argument:
        declared = typer.Argument(metavar=argument, help=help)
    else:
        metavar = METAVARS.get(flag, "PATH" if Path in types else None)
        least = (0 if flag in ("--seed", "--seeds") else 1) if kind is int else None
        declared = typer.Option(flag, metavar=metavar, min=least, help=help)
    annotation = Annotated[kind, declared]
    return parameter.replace(kind=parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _types(annotation: Any) -> dict[Any, Any]:
    """The members of a union, each under its plain type: `Sequence` for `Sequence[str]`."""
    members = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else [annotation]
    return {get_origin(member) or member: member for member in members}


def _options(plugin: Plugins = None, _: Version = False) -> None:
    """Rebuild the SUP-MIMIC benchmark from MIMIC-IV and score language models on it."""
    _load_plugins(plugin)


def _group(callback: Callable[..., None] | None = None, help: str | None = None) -> typer.Typer:
    return typer.Typer(cls=_Group, callback=callback, help=help, no_args_is_help=True, **PLAIN)


def _app() -> typer.Typer:
    root, groups = _group(_options), {}
    for words, command in COMMANDS.items():
        group, _, name = words.rpartition(" ")
        if not group:  # in a nameless group, since the help lists commands before all groups
            root.add_typer(holder := typer.Typer())
        elif group not in groups:
            groups[group] = holder = _group(help=GROUPS[group])
            root.add_typer(holder, name=group)
        holder.command(name, help=command.show.__doc__)(lambda: None)
    return root


app = _app()
