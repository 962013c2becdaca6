import subprocess
import sys

import pytest

import pplcrowd


@pytest.mark.parametrize(
    "statement",
    [
        "from pplcrowd import Aggregator",
        "from pplcrowd import models",
        "from pplcrowd.data import read_annotations",
        "from pplcrowd.analysis import review_items",
    ],
)
def test_a_dependency_that_fails_to_import_is_named_as_the_cause(statement, tmp_path):
    (tmp_path / "numpy.py").write_text("raise AttributeError('this build has no such function')")
    code = f"import sys; sys.path.insert(0, {str(tmp_path)!r}); {statement}"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    last_line = run.stderr.splitlines()[-1]
    assert last_line.startswith("ImportError") and "this build has no such function" in last_line


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="no attribute 'Agregator'"):
        _ = pplcrowd.Agregator
