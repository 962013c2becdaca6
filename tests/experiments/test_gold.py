from experiments import gold


def test_quick_mode_prints_every_table(capsys):
    gold.main(["--quick"])
    printed = capsys.readouterr().out
    expected = (" of 1 |", "auto with gold", "class shares: coverage", "| movie_reviews |")
    assert [text for text in expected if text not in printed] == []
