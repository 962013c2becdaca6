"""pplcrowd methods"""

from pplcrowd.registry import TASKS
from pplcrowd.tasks.method import Method, methods_of

_LINE = "{:<23}{:<17}{:<17}{}".format  # it is never wrapped, so that it can be searched


def methods() -> None:
    """List the methods: first the few that most users need, then the papers' variants."""
    for usual, title in {True: "The usual methods", False: "The papers' methods, and variants"}.items():
        print(f"{title}\n")
        for task in TASKS:
            if lines := [_line(method) for method in methods_of(task).values() if method.usual == usual]:
                print(_LINE(f"{task} method", "with features", "without", "what it is"), *lines, "", sep="\n")
    print("The middle columns give the choices for --inference, the default first.")


def _line(method: Method) -> str:
    kinds = method.with_features, method.without_features
    remark = "" if {"svi", "nuts"} & {*kinds[0], *kinds[1]} else " (not a Pyro model)"
    return _LINE(method.name, *(",".join(each) or "-" for each in kinds), method.summary + remark)
