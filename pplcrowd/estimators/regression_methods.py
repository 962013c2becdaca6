"""Methods for ratings."""

from pplcrowd.estimators.problem import Method

METHODS: list[Method] = []
