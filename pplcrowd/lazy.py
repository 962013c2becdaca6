"""Importing a public name on its first use, for the `__getattr__` of a package."""

from importlib import import_module
from types import ModuleType


def import_now(name: str) -> ModuleType:
    """The module of that name.

    Python reads an AttributeError from `__getattr__` as a missing name and discards it. One that comes from
    importing a dependency is therefore raised as an ImportError, so that the user sees the cause.
    """
    try:
        return import_module(name)
    except AttributeError as error:
        raise ImportError(f"{name} could not be imported: {error}") from error
