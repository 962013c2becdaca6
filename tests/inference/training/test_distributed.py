import pytest

import pplcrowd
from tests.every_method import fit


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({}, "MASTER_PORT is not set. Start them with torchrun"),
        ({"MASTER_PORT": "any"}, "MASTER_PORT is 'any', which is not a port"),
        ({"RANK": "2"}, "RANK is '2' and WORLD_SIZE is '2'"),
        ({"WORLD_SIZE": ""}, "must be whole numbers"),
    ],
)
def test_faulty_variables_of_torchrun_are_named_before_anything_connects(variables, message, monkeypatch):
    monkeypatch.delenv("MASTER_PORT", raising=False)
    monkeypatch.setattr("torch.distributed.init_process_group", None)
    for name, value in ({"RANK": "0", "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"} | variables).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(pplcrowd.InputError, match=message):
        fit("classification/majority-vote/labels")
