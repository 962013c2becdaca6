"""pplcrowd methods"""

from pplcrowd.methods.table import METHODS


def run_methods() -> None:
    """One line a method, never wrapped, so that it can be searched."""
    for task, methods in METHODS.items():
        rows = [(f"{task} method", "with features", "without", "what it is")]
        rows += [
            (name, ",".join(row.with_features) or "-", ",".join(row.without_features) or "-", row.summary)
            for name, row in methods.items()
        ]
        for name, with_features, without, summary in rows:
            print(f"{name:<23}{with_features:<17}{without:<17}{summary}")
        print()
    print("The middle columns give the choices for --inference, the default first.")
