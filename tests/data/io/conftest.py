import json

import pandas as pd
import pytest


@pytest.fixture
def save(tmp_path):
    """Writes text, or records in the format of the name's ending."""

    def save(name, content, encoding="utf-8"):
        if name.endswith(".jsonl"):
            content = "\n".join(map(json.dumps, content))
        elif not isinstance(content, str):
            is_csv = name.endswith(".csv")
            content = pd.DataFrame(content).to_csv(index=False) if is_csv else json.dumps(content)
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content, encoding=encoding)
        return tmp_path / name

    return save
