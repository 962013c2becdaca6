"""Moved to tasks/tagging/gold.py."""

from typing import Any

from pplcrowd.data.origin import changed


def with_gold_tags(tagged: Any, gold: Any, notes: list[str]) -> tuple[Any, None]:
    return changed(tagged, gold=gold), None
