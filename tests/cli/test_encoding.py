import pytest

from pplcrowd import load
from tests.cli.test_commands import run

PETS = ["кошка", "собака"]
ITEMS = [(f"фото{n}", PETS[n % 2]) for n in range(20)]
FILES = {
    "labels.csv": "item,annotator,label\n"
    + "".join(f"{i},{who},{pet}\n" for i, pet in ITEMS for who in "ab"),
    "gold.csv": "item,label\n" + "".join(f"{item},{pet}\n" for item, pet in ITEMS[:4]),
    "features.csv": "item,kind\n" + "".join(f"{item},{pet}\n" for item, pet in ITEMS),
    "texts.csv": "item,text\n" + "".join(f"{item},это {pet}\n" for item, pet in ITEMS),
    "groups.csv": "annotator,group\na,Люди\nb,ЛЮДИ\n",
    "tags.conll": "Иван B-PER B-PER\nспит O O\n\nМария B-PER B-PER\nчитает O O\n\n" * 3,
}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        (tmp_path / name).write_text(text, encoding="cp1251")


@pytest.mark.parametrize("X", ["--features features.csv", "--texts texts.csv"])
def test_the_encoding_reaches_every_table(capsys, X):
    fit = f"fit labels.csv {X} --gold gold.csv --method majority-vote --epochs 2 --out run"
    code, _, said = run(capsys, f"{fit} --encoding cp1251")
    assert code == 0 and "'кошка', 'собака'" in said
    assert run(capsys, f"predict run {X} --out new.csv --encoding cp1251")[0] == 0
    for result in ("run", "new.csv"):  # these are in UTF-8
        assert "n_items 4\n" in run(capsys, f"score {result} --gold gold.csv --encoding cp1251")[1]


def test_a_later_batch_is_read_with_the_runs_flags(capsys, tmp_path):
    for name, people in (("may.csv", "ab"), ("june.csv", "cd")):
        rows = ["name,Q1,Q2", *(f"{person},кошка,собака" for person in people)]
        (tmp_path / name).write_text("\n".join(rows), encoding="cp1251")
    (tmp_path / "long.csv").write_text("item,annotator,label\nQ1,e,кошка\nQ3,e,кошка\n", encoding="utf-16")
    flags = "--layout survey --encoding cp1251 --ignore-export-gold"
    assert run(capsys, f"fit may.csv {flags} --method majority-vote --out 0")[0] == 0
    for number, batch in enumerate(["june.csv", "long.csv"]):
        fit = f"fit {batch} --start-from {number} --append --method majority-vote --out {number + 1}"
        assert run(capsys, fit)[0] == 0
    assert load("1").result_.annotations.origin.reading["ignore_export_gold"]
    labels = load("2").result_.annotations
    assert (list(labels.item_ids), labels.n_labels, list(labels.classes)) == (["Q1", "Q2", "Q3"], 10, PETS)


def test_the_encoding_reaches_the_groups_and_the_next_runs_features(capsys):
    assert run(capsys, "fit labels.csv --annotator-groups groups.csv --encoding cp1251 --out run")[0] == 0
    assert load("run").result_.details["annotator_groups"] == [["a", "b"]]
    fit = "fit labels.csv --features features.csv --method majority-vote --epochs 1"
    assert run(capsys, f"{fit} --encoding cp1251 --out first")[0] == 0
    assert run(capsys, f"{fit} --start-from first --out second")[0] == 0


def test_the_encoding_reaches_tokens_and_tags(capsys, tmp_path):
    fit = "fit tags.conll --task tagging --method majority-vote --epochs 1 --out run --encoding cp1251"
    assert run(capsys, fit)[0] == 0
    assert run(capsys, "predict run --tokens tags.conll --out new.conll --encoding cp1251")[0] == 0
    assert (tmp_path / "new.conll").read_text(encoding="utf-8").startswith("Иван ")
    assert "n_sentences 6\n" in run(capsys, "score new.conll --gold tags.conll --encoding cp1251")[1]


@pytest.mark.parametrize("name", ["cp9999", "ascii"])
def test_a_wrong_encoding_is_named(capsys, name):
    code, _, said = run(capsys, f"compare labels.csv --encoding {name}")
    assert code == 2 and f"as {name}" in said
