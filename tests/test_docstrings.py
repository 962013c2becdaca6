"""The API reference is made from the docstrings of the public names, so they must be whole and true."""

import doctest
import inspect
import re

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from sklearn.base import BaseEstimator

import pplcrowd

PACKAGES = (pplcrowd, pplcrowd.data, pplcrowd.models, pplcrowd.inference, pplcrowd.analysis)
PUBLIC = {name: getattr(package, name) for package in PACKAGES for name in package.__all__}
ESTIMATORS = {
    name: each for name, each in PUBLIC.items() if inspect.isclass(each) and issubclass(each, BaseEstimator)
}
METHODS = {
    method.__qualname__: method
    for estimator in ESTIMATORS.values()
    for name, method in inspect.getmembers(estimator, inspect.isfunction)
    if method.__module__.startswith("pplcrowd") and not name.startswith("_")
}


def arguments(function):
    if inspect.isclass(function):
        function = function.__init__
        if not getattr(function, "__module__", "").startswith("pplcrowd"):
            return set()
    return {name for name in inspect.signature(function).parameters if name != "self" and name[0] != "_"}


def described(text, section):
    """The names before the colons of a section such as "Args"."""
    body = re.search(rf"^{section}:\n((?:    .*\n?)+)", text, re.MULTILINE)
    heads = re.findall(r"^    ([*\w][*\w, ]*):", body[1] if body else "", re.MULTILINE)
    return {name.strip("* ") for head in heads for name in head.split(",")}


@pytest.mark.parametrize("name", [*PUBLIC, *METHODS])
def test_the_arguments_and_the_result_are_documented(name):
    public = (PUBLIC | METHODS)[name]
    text, taken = inspect.cleandoc(public.__doc__), arguments(public)
    assert taken - described(text, "Args") - described(text, "Attributes") == set()
    assert described(text, "Args") - taken == set()
    if inspect.isfunction(public) and taken:
        assert "Returns:" in text or inspect.signature(public).return_annotation in (None, "None")


@pytest.mark.filterwarnings("ignore::pplcrowd.CrowdWarning")
@pytest.mark.parametrize("name", [name for name, public in PUBLIC.items() if ">>>" in public.__doc__])
def test_the_example_gives_what_it_shows(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    known = {"pplcrowd": pplcrowd, "np": np, "pd": pd, "torch": torch}
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, known, name, None, 0)
    with pyro.get_param_store().scope(), torch.random.fork_rng():
        assert doctest.DocTestRunner().run(example).failed == 0
