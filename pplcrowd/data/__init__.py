"""Annotations, features, file readers, platform importers and crowd simulators.

Names are imported on first use, so that reading a label file does not import torch.
"""

from typing import TYPE_CHECKING, Any

from pplcrowd.lazy import import_now

if TYPE_CHECKING:
    from pplcrowd.data.agreement import krippendorff_alpha as krippendorff_alpha
    from pplcrowd.data.annotations import Annotations as Annotations
    from pplcrowd.data.batch import Batch as Batch
    from pplcrowd.data.batch import CrowdData as CrowdData
    from pplcrowd.data.features.containers import Images as Images
    from pplcrowd.data.features.containers import Texts as Texts
    from pplcrowd.data.features.files import read_features as read_features
    from pplcrowd.data.features.files import read_texts as read_texts
    from pplcrowd.data.gold import read_gold as read_gold
    from pplcrowd.data.io.label_files import read_annotations as read_annotations
    from pplcrowd.data.simulate import simulate_clustering as simulate_clustering
    from pplcrowd.data.simulate import simulate_confusions as simulate_confusions
    from pplcrowd.data.simulate import simulate_pair_flips as simulate_pair_flips
    from pplcrowd.data.simulate import simulate_uniform as simulate_uniform

_HOMES = {
    "Annotations": "data.annotations",
    "Batch": "data.batch",
    "CrowdData": "data.batch",
    "Images": "data.features.containers",
    "TaggedSentences": "tasks.tagging.sentences",
    "Texts": "data.features.containers",
    "krippendorff_alpha": "data.agreement",
    "read_annotations": "data.io.label_files",
    "read_conll": "tasks.tagging.conll",
    "read_features": "data.features.files",
    "read_gold": "data.gold",
    "read_texts": "data.features.files",
    "simulate_clustering": "data.simulate",
    "simulate_confusions": "data.simulate",
    "simulate_pair_flips": "data.simulate",
    "simulate_uniform": "data.simulate",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_now(f"pplcrowd.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
