"""The numbers that the levels of a scale stand for."""

from typing import Any

import numpy as np

from pplcrowd.data.ids import as_numbers


def are_numbers(names: Any) -> bool:
    return not np.isnan(as_numbers(names)).any()


def level_values(levels: Any) -> np.ndarray:
    """(C,) what `mean` averages: the levels' own numbers, or 1, 2, 3 and so on for names."""
    return as_numbers(levels) if are_numbers(levels) else np.arange(1.0, len(levels) + 1)


def nearest_levels(numbers: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each number's nearest level, as a position in `values`. Of two, it is the later one."""
    return len(values) - 1 - np.abs(numbers[:, None] - values[::-1]).argmin(1)
