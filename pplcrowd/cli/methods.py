"""pplcrowd methods"""

from pplcrowd.registry import TASKS
from pplcrowd.tasks import find_task


def run_methods() -> None:
    """One line a method, never wrapped, so that it can be searched."""
    for task in TASKS:
        rows = [(f"{task} method", "with features", "without", "what it is")]
        rows += [
            (name, ",".join(row.with_features) or "-", ",".join(row.without_features) or "-", row.summary)
            for name, row in find_task(task).methods.items()
        ]
        for name, with_features, without, summary in rows:
            print(f"{name:<23}{with_features:<17}{without:<17}{summary}")
        print()
    print("The middle columns give the choices for --inference, the default first.")
