import pytest

from pplcrowd.cli import main
from pplcrowd.tasks.tagging.conll import format_conll
from simulators.tagging import simulate_tags

CROWD, TRUTH = simulate_tags(60, n_annotators=4)


def call(*arguments):
    with pytest.raises(SystemExit) as stop:
        main([str(each) for each in arguments])
    return stop.value.code


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    columns = [
        [" ".join(tags[who][at] if who in tags else "?" for who in range(4)) for at in range(len(tokens))]
        for tokens, tags in zip(CROWD.tokens, CROWD.tags, strict=True)
    ]
    (tmp_path / "answers.txt").write_text(format_conll(CROWD.tokens, columns))
    (tmp_path / "truth.txt").write_text(format_conll(CROWD.tokens, TRUTH))
    (tmp_path / "gold.txt").write_text(format_conll(CROWD.tokens[5:8], TRUTH[5:8]))
    return tmp_path


def scores(capsys, result, gold):
    capsys.readouterr()
    assert call("score", result, "--gold", gold) == 0
    return {name: float(value) for name, value in map(str.split, capsys.readouterr().out.splitlines())}


def test_fit_predict_score_and_suggest(files, capsys):
    flags = ["--method", "em", "--gold", "gold.txt", "--exclude-annotator", "4", "--seed", "0"]
    assert call("fit", "answers.txt", "--task", "tagging", *flags, "--out", "run") == 0
    said = capsys.readouterr().err
    assert "60 sentences" in said and "3 annotators" in said and "The gold fixes the true label of" in said
    assert (files / "run" / "report.html").exists()
    assert scores(capsys, "run", "truth.txt")["f1"] > 0.85
    assert scores(capsys, "run", "gold.txt").items() >= {"n_sentences": 3, "f1": 1}.items()

    assert call("predict", "run", "--tokens", "answers.txt", "--out", "tags.txt") == 0
    found = scores(capsys, "tags.txt", "truth.txt")
    assert found["n_tokens"] == CROWD.annotations.n_items and found["f1"] > 0.8 and "f1_PER" in found
    assert call("predict", "run", "--tokens", "truth.txt", "--out", "truth.txt") == 2

    assert call("suggest", "run", "--budget", "3", "--out", "next.csv") == 0
    rows = [line.split(",") for line in (files / "next.csv").read_text().splitlines()[1:]]
    assert len(rows) == 3
    assert all(int(who) - 1 not in CROWD.tags[int(sentence)] for sentence, who, _ in rows)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["broken.txt"], "broken.txt, line 3: 2 columns"),
        (["answers.txt", "--features", "answers.txt"], "no use for --features"),
        (["answers.txt", "--classes", "O,B-PER,I-PER"], "not among --classes"),
        (["answers.txt", "--method", "lfcx"], "--task classification"),
    ],
)
def test_a_faulty_call_says_why_and_writes_nothing(files, capsys, flags, message):
    (files / "broken.txt").write_text("a O O\nb B-X O\nc O\n")
    assert call("fit", *flags, "--task", "tagging", "--out", "run") == 2
    assert message in capsys.readouterr().err
    assert not list(files.glob("run*"))


def test_tags_without_their_task_are_told_the_flag(files, capsys):
    assert call("fit", "answers.txt", "--out", "run") == 2
    assert "--task tagging" in capsys.readouterr().err
