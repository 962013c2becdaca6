"""Methods for sequence tags."""

from pplcrowd.estimators.problem import Method

METHODS: list[Method] = []
