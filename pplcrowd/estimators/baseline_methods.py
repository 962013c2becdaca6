"""The methods that LFC-x and the crowd layer are compared with."""

from pplcrowd.estimators.problem import Method

METHODS: list[Method] = []
