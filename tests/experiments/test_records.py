import numpy as np
import pandas as pd
import pytest

from experiments.records import RESULTS, Store, arguments, markdown, parse, rewrite_block, summary


def test_a_store_resumes_after_a_line_cut_short_and_reruns_only_what_is_missing(tmp_path):
    calls = []

    def compute(seed):
        calls.append(seed)
        return {"score": np.float32(seed / 4), "curve": np.arange(2), "auroc": np.nan}

    def run_all():
        store = Store(tmp_path, "trial")
        for seed in np.arange(3):
            store.run({"noise": 0.1 + 0.2, "seed": seed}, compute, seed)
        return store

    path = run_all().path
    path.write_bytes(path.read_bytes()[:-9])
    store = run_all()
    assert calls == [0, 1, 2, 2] and store.frame()["score"].tolist() == [0, 0.25, 0.5]
    store.drop(seed=1)
    assert run_all().get({"seed": 1})["curve"] == [0, 1] and calls == [0, 1, 2, 2, 1]


def test_a_summary_replaces_only_its_own_block(tmp_path):
    results = pd.DataFrame({"method": ["z", "z", "a"], "set": ["y", "y", "x"], "score": [0.5, 0.7, 0.9]})
    table = markdown(summary(results, "method", "set", "score", scale=100))
    assert table == "| method | y | x |\n| --- | --- | --- |\n| z | 60.0 ± 14.1 |  |\n| a |  | 90.0 |"
    page, layout = (
        tmp_path / "page.md",
        "<!-- table: a -->\n{}\n<!-- /table -->\n<!-- table: b -->\nB\n<!-- /table -->",
    )
    page.write_text(layout.format("old"))
    rewrite_block(page, "a", table)
    assert page.read_text(encoding="utf-8") == layout.format(table)
    with pytest.raises(ValueError, match="no block"):
        rewrite_block(page, "c", table)


def test_a_quick_run_stays_out_of_the_real_results():
    assert parse(arguments(None), ["--quick"]).out != RESULTS
    for argv in (["--quick", "--out", str(RESULTS)], []):
        with pytest.raises(SystemExit):
            parse(arguments(None), argv)
