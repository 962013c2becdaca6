import pytest

from experiments import movie_reviews, topics
from experiments.records import Store


@pytest.mark.filterwarnings("ignore::pplcrowd.CrowdWarning")
def test_movie_reviews_quick(tmp_path, capsys):
    movie_reviews.main(["--quick", "--out", str(tmp_path)])
    runs = Store(tmp_path, "ratings").frame().set_index(["set", "method"])
    assert runs.loc["movie_reviews:texts", "test_mae"].notna().sum() == len(movie_reviews.TABLE_2)
    assert runs.loc[("movie_reviews:texts", "auto"), "test_r2"] > 0.5
    printed = capsys.readouterr().out
    assert "| DL-CL (B) |" in printed and "| emotion, ratings | auto |" in printed


@pytest.mark.filterwarnings("ignore::pplcrowd.CrowdWarning")
def test_topics_quick(tmp_path, capsys):
    topics.main(["--quick", "--out", str(tmp_path)])
    runs = Store(tmp_path, "topics").frame().set_index("labels")
    assert runs.loc["gold", "train"] == 1 and runs["test"].min() > 0.5
    assert " (78.1) |" in capsys.readouterr().out
