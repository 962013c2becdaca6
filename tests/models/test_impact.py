import pytest
import torch

from pplcrowd.data.batch import CrowdData, Sizes
from pplcrowd.errors import InputError
from pplcrowd.models.annotators.base import Context
from pplcrowd.models.annotators.lfcx import InstanceImpact
from simulators.datasets import generated


def test_a_low_rank_impact_is_a_full_one_with_mixed_maps():
    batch = CrowdData(generated("labels", n_items=12).labels).full()
    sizes, context = Sizes(12, 6, 3, 4), Context(batch, torch.randn(12, 4))
    low, full = InstanceImpact(sizes, rank=2), InstanceImpact(sizes)
    with torch.no_grad():
        full.weight.copy_(torch.einsum("rk,koh->roh", low.loadings, low.weight.normal_()))
    torch.testing.assert_close(low(context), full(context))


def test_many_annotators_share_maps_and_too_many_classes_are_refused():
    assert InstanceImpact(Sizes(1, 59, 8, 128)).rank is None
    assert sum(p.numel() for p in InstanceImpact(Sizes(1, 5000, 8, 128)).parameters()) < 200_000
    with pytest.raises(InputError, match="limit on parameter memory"):
        InstanceImpact(Sizes(1, 50, 3000, 128))
