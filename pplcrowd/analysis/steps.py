"""What to do next with a run, as commands that can be pasted."""

import os
import re
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

from pplcrowd.analysis.overview import Overview, round_size
from pplcrowd.data.notes import count
from pplcrowd.results.figures import GOLD
from pplcrowd.results.result import Result
from pplcrowd.tasks import find_task
from pplcrowd.tasks.review import Review

_REVIEW_BUDGET = 100
_MOST_EXCLUDED = 20
_FEATURE_FLAGS = ("features", "texts", "images")
_REPEATED = ("method", "inference", "encoder", "epochs")


@dataclass(frozen=True)
class Step:
    text: str
    command: str = ""


def next_steps(overview: Overview, run: Path) -> list[Step]:
    """The files that the commands write lie beside the folder `run`."""
    result, review = overview.result, overview.review
    n_unknown, steps = int((~result.has_gold).sum()), []
    if not n_unknown:
        return [Step("Every item has a gold label, so there is nothing left to check.")]
    if result.method != "auto" and overview.about_labels().basis == GOLD:
        again = refit_command(result, run, out=_beside(run, "-auto"), keeps_method=False)
        steps.append(Step(f"Try the method auto, which makes more use of the gold.{lacking(result)}", again))
    if review.words.no_sheet:
        steps.append(Step(review.words.no_sheet))
    else:
        budget, sheet = min(_REVIEW_BUDGET, n_unknown), _beside(run, "-review.csv")
        why = "narrow the intervals" if review.gold.is_sample else "check this fit against the truth"
        text = f"To {why}, write a sheet of {count(budget, 'doubtful or random item')} for an expert."
        steps.append(Step(text, command("review", run, "--budget", budget, "--out", sheet)))
        text = f"When they have filled in its column “label”, fit again with it as gold.{lacking(result)}"
        steps.append(Step(text, refit_command(result, run, "--gold", sheet)))
    if type(review).gain is not Review.gain:
        ask = command("suggest", run, "--budget", round_size(review), "--out", _beside(run, "-next.csv"))
        steps.append(Step(f"To spend more on the crowd, list the {review.words.unit}s to send to whom.", ask))
    return steps


def without_flagged(overview: Overview, run: Path) -> Step | None:
    """None if nobody is surely flagged, or if the ids would not make a command that can be read and pasted."""
    names = [] if overview.is_disputed else [str(name) for name in overview.flagged.index]
    most = min(_MOST_EXCLUDED, len(overview.annotators) - 1)
    if not 0 < len(names) <= most or not all(name.isprintable() for name in names):
        return None
    flags = [f"--exclude-annotator={name}" for name in names]
    return Step(
        "A method that weighs annotators already discounts poor labels, so leaving out those who are flagged may "
        f"change little. This fits again without them.{lacking(overview.result)}",
        refit_command(overview.result, run, *flags, out=_beside(run, "-without-flagged")),
    )


def refit_command(
    result: Result, run: Path, *more: object, out: Path | None = None, keeps_method: bool = True
) -> str:
    """The fit of `run` again, with its labels, gold, features and flags, and with the further arguments `more`."""
    origin, stated, flags = result.annotations.origin, result.arguments, list[object]()
    for flag in _FEATURE_FLAGS:
        flags += [f"--{flag}", origin.beside[flag].path] if flag in origin.beside else []
    if isinstance(encoder := stated.get("encoder"), str) and os.path.isdir(encoder):
        stated = stated | {"encoder": os.path.abspath(encoder)}
    if not _is_incomplete(result):
        for name in _REPEATED if keeps_method else ("encoder",):
            flags += [] if stated.get(name) in (None, "auto") else [f"--{name}", stated[name]]
        flags += ["--encoding", origin.reading["encoding"]] if "encoding" in origin.reading else []
    for name, column in result.details.get("estimate", {}).items():
        flags += [f"--{name.replace('_', '-')}={column}"] if column else []
    if stated.get("annotator_groups"):
        flags += ["--start-from", run]
    return command("fit", run, *more, *flags, "--out", out or _next_version(run))


def command(*words: object) -> str:
    return quoted("pplcrowd", *words)


def quoted(*words: object) -> str:
    """For the shell of this system."""
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return join(map(_as_word, words))


def _as_word(word: object) -> str:
    """A path that starts with a dash would be taken for a flag."""
    return os.path.join(os.curdir, word) if isinstance(word, Path) and str(word)[0] == "-" else str(word)


def _is_incomplete(result: Result) -> bool:
    """Whether the fit had something that no flag can name: features from memory, or the user's own objects."""
    has_file = any(flag in result.annotations.origin.beside for flag in _FEATURE_FLAGS)
    needs_file = result.has_features and not find_task(result.task).has_own_features
    return _is_own(result) or (needs_file and not has_file)


def _is_own(result: Result) -> bool:
    return any(isinstance(result.arguments.get(name), dict) for name in ("method", "network"))


def lacking(result: Result) -> str:
    """A sentence on what `refit_command` cannot repeat, if there is anything."""
    if not _is_incomplete(result):
        return ""
    if _is_own(result):
        return " The run used your own model from Python, and this command fits the method auto in its place."
    return " The run names no file of features, so to keep a model for new items, add --features, --texts or --images."


def _beside(run: Path, ending: str) -> Path:
    run = Path(os.path.abspath(run)) if run.name in ("", "..") else run
    return run.parent / f"{run.name}{ending}"


def _next_version(run: Path) -> Path:
    """run-v2 after run, and run-v3 after that."""
    found = re.fullmatch(r"(.+)-v(\d+)", run.name)
    return run.with_name(f"{found[1]}-v{int(found[2]) + 1}") if found else _beside(run, "-v2")
