"""pplcrowd suggest"""

from pathlib import Path

from pplcrowd.analysis.next_labels import suggest
from pplcrowd.analysis.overview import round_size
from pplcrowd.analysis.runs import review_of
from pplcrowd.analysis.steps import quoted
from pplcrowd.cli.inputs import comma_list
from pplcrowd.cli.output import say
from pplcrowd.cli.predict import check_output
from pplcrowd.data.io.writing import write_csv
from pplcrowd.data.notes import count
from pplcrowd.results.folder import load_run


def run_suggest(run: Path, budget: int, annotators: str | None, per_annotator: int | None, out: Path) -> None:
    check_output(out, run)
    result = load_run(run)[0]
    table = suggest(result, budget, annotators=comma_list(annotators), per_annotator=per_annotator)
    write_csv(table, out, index=False)
    review = review_of(result)
    n_items = table.drop(columns=["annotator", "gain"]).stack().nunique()
    say(
        f"Wrote {count(len(table), 'request')} to {out}, which cover {count(n_items, review.unit_noun)} and "
        f"{count(table['annotator'].nunique(), 'annotator')}." + review.unit_numbering
    )
    small = round_size(review)
    advice = (
        f"Spend in small rounds of up to {count(small, 'request')}, and fit each round's answers with "
        f"{quoted('--start-from', run, '--append')} before you ask for more."
    )
    if len(table) > small:
        say(f"A large budget spent at once can do worse than choosing at random. {advice}", "Warning: ")
    else:
        say(advice)
