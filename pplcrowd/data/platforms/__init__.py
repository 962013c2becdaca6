"""Exports of annotation platforms, recognised from their content."""

from typing import Any


def read_export(content: Any, source: str, choices: Any) -> Any:
    return None


def match_uploads(parts: Any) -> None:
    return None
