"""Annotator models beyond the two papers'."""

from pplcrowd.estimators.problem import Method

METHODS: list[Method] = []
