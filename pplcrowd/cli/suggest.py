"""pplcrowd suggest"""

from pathlib import Path
from typing import Annotated

from pplcrowd.cli import options as o
from pplcrowd.cli.inputs import comma_list
from pplcrowd.cli.output import Overwrite, check_output, say

_WHO = "The annotators who can be asked. Default: everyone."
_MOST = "The most labels to ask of one annotator."


def suggest(
    run: o.Run,
    budget: Annotated[int, o.option("--budget", "How many labels to ask for.", "N")],
    out: Annotated[Path, o.option("--out", "The table to write, with a row for each request.", "FILE")],
    annotators: Annotated[str | None, o.option("--annotators", _WHO, "A,B,...")] = None,
    per_annotator: Annotated[int | None, o.option("--per-annotator", _MOST, "N")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Choose which items to send to which annotators next, so that more labels help most."""
    from pplcrowd.analysis import next_labels
    from pplcrowd.analysis.overview import round_size
    from pplcrowd.analysis.runs import review_of
    from pplcrowd.analysis.steps import quoted
    from pplcrowd.data.io.writing import write_csv
    from pplcrowd.data.notes import count

    check_output(out, overwrite, run)
    review, who = review_of(run), comma_list(annotators)
    table = next_labels.suggest(review.result, budget, annotators=who, per_annotator=per_annotator)
    write_csv(table, out, index=False)
    n_items = table.drop(columns=["annotator", "gain"]).stack().nunique()
    numbering = " Sentences are numbered from 0." if review.words.unit == "sentence" else ""
    say(
        f"Wrote {count(len(table), 'request')} to {out}, which cover {count(n_items, review.words.unit)} and "
        f"{count(table['annotator'].nunique(), 'annotator')}." + numbering
    )
    small = round_size(review)
    advice = (
        f"Spend in small rounds of up to {count(small, 'request')}, and fit each round's answers with "
        f"{quoted('--start-from', run, '--append')} before you ask for more."
    )
    if len(table) > small:
        say(
            f"A large budget spent at once can do worse than choosing at random. {advice}", prefix="Warning: "
        )
    else:
        say(advice)
