"""pplcrowd methods"""

from pplcrowd.registry import TASKS


def methods() -> None:
    """List the methods: first the few that most users need, then the papers' variants."""
    from pplcrowd.tasks.method import methods_of

    for usual, title in (
        (True, "The usual methods"),
        (False, "Further methods from the papers, and variants"),
    ):
        print(f"{title}\n")
        for task in TASKS:
            rows = [
                (name, ",".join(row.with_features) or "-", ",".join(row.without_features) or "-", row.summary)
                for name, row in methods_of(task).items()
                if row.usual == usual
            ]
            if rows:  # a line is never wrapped, so that it can be searched
                header = (f"{task} method", "with features", "without", "what it is")
                print(*("{:<23}{:<17}{:<17}{}".format(*row) for row in (header, *rows)), "", sep="\n")
    print("The middle columns give the choices for --inference, the default first.")
