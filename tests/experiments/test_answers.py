from experiments import answers
from experiments.records import Store


def test_forecasts_of_a_simulated_crowd_match_the_peer_and_gain_from_names(tmp_path):
    answers.main(["--quick", "--out", str(tmp_path)])
    found = Store(tmp_path, "answers").frame().set_index("method")
    peer, ours = found.loc[answers.PEER], found.drop(answers.PEER)
    assert (ours["crowd"] < peer["crowd"] + 0.1).all() and (ours["named"] < ours["crowd"]).all()
