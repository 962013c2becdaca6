"""What every experiment shares: its arguments, a resumable store of results, and tables for its page.

args = parse(arguments(__doc__))
store = Store(args.out, "table2")
for seed in range(3):
    store.run({"set": "music", "method": "lfcx", "seed": seed}, fit_and_score, data, seed)
publish(args, "li2022.md", "table2", markdown(summary(store.frame(), "method", "set", "accuracy")))
"""

import argparse
import json
import math
import re
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

HERE = Path(__file__).resolve().parent
RESULTS = HERE / "results"


def arguments(description: str | None) -> argparse.ArgumentParser:
    """A parser with the flags that all experiments take. Add your own, then give it to `parse`."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, metavar="DIR", help="the folder of data sets")
    parser.add_argument("--quick", action="store_true", help="a short trial on generated data")
    parser.add_argument("--out", type=Path, metavar="DIR", help="for results (default: experiments/results)")
    return parser


def parse(
    parser: argparse.ArgumentParser, argv: Sequence[str] | None = None, needs_data: bool = True
) -> argparse.Namespace:
    """The arguments. A quick run writes to a temporary folder, so it never mixes with real results."""
    args = parser.parse_args(argv)
    if needs_data and not args.quick and not (args.data and args.data.is_dir()):
        parser.error("give the folder of data sets as --data DIR, or --quick for generated data")
    if args.out is None and args.quick:
        args.scratch = tempfile.TemporaryDirectory(prefix="pplcrowd-quick-")  # removed along with args
        args.out = Path(args.scratch.name)
    args.out = args.out or RESULTS
    if args.quick and args.out.resolve() == RESULTS:
        parser.error("--quick would mix generated data into the real results; choose another --out")
    args.out.mkdir(parents=True, exist_ok=True)
    return args


class Store:
    """Results in NAME.jsonl, one line per finished cell, so that a stopped experiment goes on where it was.

    A cell is a dict of what identifies it, such as the data set, the method and the seed. Several processes
    may add to one store.
    """

    def __init__(self, folder: Path, name: str):
        self.path = Path(folder) / f"{name}.jsonl"

    def records(self) -> list[dict[str, Any]]:
        lines = self.path.read_text(encoding="utf-8").splitlines() if self.path.exists() else []
        records = []
        for line in filter(None, lines):
            try:
                records.append(json.loads(line))
            except json.JSONDecodeError:
                print(f"{self.path}: skipping a line that was cut short", file=sys.stderr)
        return records

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.records())

    def means(self, *by: str) -> pd.DataFrame:
        """The results' means over the seeds, in order of appearance."""
        return self.frame().drop(columns=["seed", "cpu_seconds"]).groupby(list(by), sort=False).mean()

    def get(self, cell: dict[str, Any]) -> dict[str, Any] | None:
        """The cell's latest record, if it is finished."""
        wanted = _plain(cell).items()
        return next((record for record in reversed(self.records()) if wanted <= record.items()), None)

    def add(self, cell: dict[str, Any], result: dict[str, Any]) -> dict[str, Any]:
        record = _plain(cell | result)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        torn = self.path.exists() and self.path.read_bytes()[-1:] not in (b"", b"\n")
        with self.path.open("a", encoding="utf-8") as file:
            file.write("\n" * torn + json.dumps(record, separators=(",", ":")) + "\n")
        return record

    def run(self, cell: dict[str, Any], compute: Callable[..., dict], *args: Any, **kwargs: Any) -> dict:
        """The cell's record: the stored one, else `compute(*args, **kwargs)` with its `cpu_seconds`."""
        if (record := self.get(cell)) is None:
            start = time.process_time()
            result = compute(*args, **kwargs)
            record = self.add(cell, {"cpu_seconds": round(time.process_time() - start, 2)} | result)
            shown = (f"{key}={value}" for key, value in record.items() if not isinstance(value, list | dict))
            print(*shown, file=sys.stderr, flush=True)
        return record

    def drop(self, **match: Any) -> None:
        """Forget the records with these values, so that they are run again."""
        kept = [record for record in self.records() if not _plain(match).items() <= record.items()]
        _replace(self.path, "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in kept))


def parse_parts(
    description: str | None, argv: Sequence[str] | None, name: str, parts: Sequence[str], quick: Sequence[str]
) -> tuple[argparse.Namespace, dict[str, Store]]:
    """The arguments, and a store NAME_PART for each part that --parts chooses. --quick keeps those in `quick`."""
    parser = arguments(description)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    args = parse(parser, argv)
    chosen = [part for part in args.parts if part in quick or not args.quick]
    return args, {part: Store(args.out, f"{name}_{part}") for part in chosen}


def summary(
    frame: pd.DataFrame, rows: str | list[str], columns: str, value: str, scale: float = 1, digits: int = 1
) -> pd.DataFrame:
    """`mean ± sd` of `value` over what is left (the seeds), with rows and columns in order of appearance."""

    def cell(values: pd.Series) -> str:
        values = values.dropna() * scale
        spread = f" ± {values.std():.{digits}f}" if len(values) > 1 else ""
        return f"{values.mean():.{digits}f}{spread}" if len(values) else ""

    keys = [rows] if isinstance(rows, str) else rows
    table = frame.groupby([*keys, columns], sort=False)[value].apply(cell).unstack(columns)
    return table.reindex(index=frame.set_index(keys).index.unique(), columns=frame[columns].unique())


def markdown(table: pd.DataFrame, digits: int = 3, index: bool = True) -> str:
    """A Markdown table. Missing values are left empty."""

    def text(value: Any) -> str:
        if pd.isna(value):
            return ""
        return f"{value:.{digits}f}" if isinstance(value, float) else str(value).replace("|", r"\|")

    if index:
        table = table.rename_axis([name or "" for name in table.index.names]).reset_index()
    lines = [table.columns, ["---"] * table.shape[1], *table.itertuples(index=False)]
    return "\n".join("| " + " | ".join(map(text, line)) + " |" for line in lines)


def one_row(record: dict[str, Any]) -> str:
    """One record as a Markdown table, without the time that it took to compute."""
    return markdown(pd.DataFrame([record]).drop(columns="cpu_seconds"), 2, index=False)


def rewrite_block(page: Path, name: str, text: str) -> None:
    """Replace what stands between `<!-- table: NAME -->` and the next `<!-- /table -->`."""
    block = re.compile(rf"(<!-- table: {re.escape(name)} -->).*?(<!-- /table -->)", re.DOTALL)
    new, found = block.subn(lambda m: f"{m[1]}\n{text.strip()}\n{m[2]}", page.read_text(encoding="utf-8"))
    if not found:
        raise ValueError(f"{page} has no block <!-- table: {name} --> ... <!-- /table -->")
    _replace(page, new)


def publish(args: argparse.Namespace, page: str, name: str, text: str) -> None:
    """Print a table, and put it in experiments/PAGE if it is made from the project's own results folder."""
    print(f"\n{name}\n{text}")
    if args.out.resolve() == RESULTS:
        rewrite_block(HERE / page, name, text)


def _replace(path: Path, text: str) -> None:
    partial = path.with_name(path.name + ".partial")
    partial.write_text(text, encoding="utf-8")
    partial.replace(path)


def _plain(value: Any) -> Any:
    """As it will read back from JSON, with floats cut to six digits to keep the files small."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, float):
        return float(f"{value:.6g}") if math.isfinite(value) else None
    return value
