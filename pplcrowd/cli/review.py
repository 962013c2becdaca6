"""pplcrowd review"""

from pathlib import Path
from typing import Annotated

from pplcrowd.cli import options as o
from pplcrowd.cli.output import Overwrite, check_output, say

_OUT = "The .csv or .xlsx sheet to write. Filled in, it goes to fit as --gold."
_BY = "Draw equally many random items from each group of this column."


def review(
    run: o.Run,
    budget: Annotated[int, o.option("--budget", "How many items the expert will label.", "N")],
    out: Annotated[Path, o.option("--out", _OUT, "FILE")],
    by: Annotated[str | None, o.option("--by", _BY, "COLUMN")] = None,
    random: Annotated[bool, o.flag("--random", "Draw every item at random, and none for its doubt.")] = False,
    seed: o.Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Write a sheet of doubtful and random items for an expert to label."""
    from pplcrowd.analysis.sheet import ENOUGH_RANDOM, review_sheet
    from pplcrowd.analysis.steps import lacking, refit_command
    from pplcrowd.data.gold_marks import RANDOM, SELECTION
    from pplcrowd.data.io.writing import write_csv, write_workbook
    from pplcrowd.data.notes import count
    from pplcrowd.registry import label_kind
    from pplcrowd.results.folder import load_run
    from pplcrowd.results.gold import Gold

    check_output(out, overwrite, run)
    result = load_run(run)[0]
    labels, sheet = result.annotations, review_sheet(result, budget, by=by, random=random, random_state=seed)
    if out.suffix.lower() == ".xlsx":
        write_workbook(sheet, out, "label", [] if labels.classes is None else list(map(str, labels.classes)))
    else:
        write_csv(sheet, out, index=False)
    n_random = int((sheet[SELECTION] == RANDOM).sum())
    fewer = " All the other items have gold already." if len(sheet) < budget else ""
    parts = f"{len(sheet) - n_random:,} in doubt and {n_random:,} drawn at random"
    say(f"Wrote {count(len(sheet), 'item')} to {out}: {parts}.{fewer}")
    order = "Have an expert fill in the column 'label', from the top down and without skipping hard items."
    say(f"{order} {label_kind(labels.task).how_to_answer(labels)}".strip())
    say(f"Then fit again with it as gold.{lacking(result)}\n{refit_command(result, run, '--gold', out)}")
    if not fewer and n_random + Gold.of(labels).random.sum() < ENOUGH_RANDOM:
        say(f"With fewer than {ENOUGH_RANDOM} random items, gold corrects little and its intervals are wide.")
