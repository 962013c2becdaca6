"""Topic models."""

from pplcrowd.estimators.problem import Method

METHODS: list[Method] = []
