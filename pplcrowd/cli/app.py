"""The list of commands. Each is the function of its name in the module of its name, and declares its own flags."""

import inspect
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import wraps
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any, cast

import typer
from typer.core import TyperCommand, TyperGroup

from pplcrowd import __version__
from pplcrowd.errors import InputError

_COMMANDS = "demo fit predict export compare score estimate suggest review report methods"
_CHECKED_LATER = ("out", "run", "start_from")  # a run that is not there may be unfinished, or recovered


class _NoTypes:
    """Newer releases of typer print <bool> after a switch and <list[Path]> after an argument."""

    def format_help(self: Any, ctx: Any, formatter: Any) -> None:
        for parameter in self.get_params(ctx):
            if parameter.param_type_name == "argument" or parameter.is_flag:
                parameter.display_type_rich = lambda ctx: None
        super().format_help(ctx, formatter)  # type: ignore[misc]


class _Command(_NoTypes, TyperCommand):
    pass


class _Group(_NoTypes, TyperGroup):
    pass


def _with_shared_flags(command: Callable[..., None]) -> Callable[..., None]:
    """The command with a flag for each field of any parameter that is a dataclass, such as `Reading`."""
    own = inspect.signature(command).parameters
    groups = {name: each.annotation for name, each in own.items() if is_dataclass(each.annotation)}
    flags = [
        flag.replace(kind=flag.KEYWORD_ONLY)
        for name, each in own.items()
        for flag in (
            inspect.signature(cast(type, groups[name])).parameters.values() if name in groups else [each]
        )
    ]

    @wraps(command)
    def run(**given: Any) -> None:
        _check_paths(given)
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in fields(group)})  # type: ignore[operator]
        command(**given)

    run.__signature__ = inspect.Signature(flags)  # type: ignore[attr-defined]
    run.__annotations__ = {flag.name: flag.annotation for flag in flags}
    return run


def _check_paths(given: dict[str, Any]) -> None:
    """Refuse a mistyped input at once, before the seconds that importing torch takes."""
    for name, value in given.items():
        for path in value if isinstance(value, list | tuple) else [value]:
            if isinstance(path, Path) and name not in _CHECKED_LATER and not path.expanduser().exists():
                raise InputError(f"There is no {'folder' if name == 'images' else 'file'} {path}.")


def _version(asked: bool) -> None:
    if asked:
        print(f"pplcrowd {__version__}")
        raise typer.Exit


app = typer.Typer(cls=_Group, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_version)] = False,
) -> None:
    """Learn from labels that several people gave and disagreed on."""


for _name in _COMMANDS.split():
    app.command(cls=_Command)(_with_shared_flags(resolve_name(f"pplcrowd.cli.{_name}:{_name}")))
