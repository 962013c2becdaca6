import numpy as np
import pyro
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pyro import poutine
from scipy.stats import norm

from pplcrowd.data.batch import CrowdData
from pplcrowd.errors import InputError
from pplcrowd.inference.scope import LogJoint, resolve_device
from pplcrowd.inference.training.distributed import Processes
from pplcrowd.models.priors import standard_normal
from simulators.datasets import generated


def test_log_joint_equals_a_trace_with_scales_masks_and_plates():
    holder = torch.nn.BatchNorm1d(1)

    def model():
        pyro.sample("plain", standard_normal(2, 3).prior(holder))
        pyro.sample("scalar", standard_normal().prior(holder))
        with pyro.plate("items", 8, subsample=torch.arange(4)):
            pyro.sample("local", standard_normal(2).prior(holder))
        with poutine.scale(scale=3.0):
            pyro.sample("scaled", standard_normal(2).prior(holder))
        with poutine.mask(mask=torch.tensor(False)):
            pyro.sample("masked", standard_normal(2).prior(holder))

    trace = poutine.trace(model).get_trace()
    weights = {"plain": 1, "scalar": 1, "local": 2, "scaled": 3, "masked": 0}
    values = {name: trace.nodes[name]["value"] for name in weights}
    with LogJoint(values) as log_joint:
        model()
    expected = sum(weight * norm.logpdf(values[name]).sum() for name, weight in weights.items())
    assert values["local"].shape == (4, 2)
    assert [float(log_joint.total), float(trace.log_prob_sum())] == pytest.approx([expected] * 2, rel=1e-5)


def test_an_absent_device_is_an_input_error():
    with pytest.raises(InputError, match="'cuda:99' is not available"):
        resolve_device("cuda:99")


LABELS = generated("labels", n_items=12).labels


@given(st.integers(1, 5), st.integers(1, 5), st.sampled_from([None, np.array([1, 4, 2, 2, 3])]))
def test_weighted_shards_add_up_to_their_batch(n_processes, n_rows, lengths):
    """A sum over items is estimated as by the whole batch, and a prior counts once."""
    data, rows = CrowdData(LABELS, lengths=lengths), np.array([3, 0, 4, 1, 2])[:n_rows]

    def loss(batch):
        return (7 + batch.scale * float(batch.per_item(batch.label + 1.0).sum())) / (batch.scale * len(batch))

    whole = data.batch(rows, 5)
    parts = [Processes(rank, n_processes).shard(data, rows, 5) for rank in range(n_processes)]
    assert np.mean([shard.weight * loss(batch) for batch, shard in parts]) == pytest.approx(loss(whole))
    assert all(torch.equal(batch.index, whole.index[shard.start :][: shard.size]) for batch, shard in parts)


def test_a_device_that_holds_no_values_is_refused():
    with pytest.raises(InputError, match="'meta' is not available"):
        resolve_device("meta")
