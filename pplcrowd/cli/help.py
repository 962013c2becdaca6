"""Help pages that do not show Python's types."""

from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup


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


class App(typer.Typer):
    def __init__(self, **options: Any) -> None:
        super().__init__(cls=_Group, **options)

    def command(self, *arguments: Any, **options: Any) -> Any:
        return super().command(*arguments, cls=_Command, **options)
