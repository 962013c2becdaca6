"""A program that follows a release's manual keeps working. The JSON files here are never edited."""

import json
from pathlib import Path

import pytest

from tests.released.interface import command_line, python_interface

every_release = pytest.mark.parametrize(
    "release", sorted(Path(__file__).parent.glob("*.json")), ids=lambda path: path.stem
)


def breaks(then, now):
    """How a call that suited the parameters `then` could fail, or mean something else, under those `now`."""
    if then is None or now is None:
        return [] if then == now else ["it is no longer the same kind of thing"]
    positional = [each for each in then if not each.startswith("*")]
    optional = [each.partition("=")[0] if each not in then else each for each in now]  # may gain a default
    found = [] if optional[: len(positional)] == positional else [f"{positional} no longer come first"]
    names = {each.lstrip("*") for each in (*now, *optional)}
    found += [f"{each} is gone or has changed" for each in then if each.lstrip("*") not in names]
    old = {each.lstrip("*") for each in then}
    required = [each for each in now if "=" not in each and not each.startswith(("**", "..."))]
    return found + [f"{each} is required" for each in required if each.lstrip("*") not in old]


@pytest.mark.parametrize(
    ("now", "is_break"),
    [
        (["a", "b=1", "*c=2"], False),
        (["a=0", "b=1", "d=3", "*e=4", "*c=2"], False),
        (["a", "b=2", "*c=2"], True),
        (["a", "d=3", "b=1", "*c=2"], True),
        (["a", "b=1"], True),
        (["a", "*b=1", "*c=2"], True),
        (["a", "b=1", "*c=2", "*d"], True),
    ],
)
def test_the_check_tells_an_addition_from_a_break(now, is_break):
    assert bool(breaks(["a", "b=1", "*c=2"], now)) == is_break


@every_release
def test_released_names_and_signatures_still_hold(release):
    then, now = json.loads(release.read_text())["python"], python_interface()
    assert not then.keys() - now.keys()
    assert not {name: found for name in then if (found := breaks(then[name], now[name]))}


@every_release
def test_released_commands_and_flags_still_hold(release):
    now = command_line()
    for command, flags in json.loads(release.read_text())["commands"].items():
        for flag, (required, default) in flags.items():
            assert now[command][flag] == [required, default] or (required and flag in now[command]), flag
        assert not [flag for flag, (required, _) in now[command].items() if required and flag not in flags]
