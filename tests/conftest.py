import os
from pathlib import Path

for variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(variable, "1")  # the suite runs one worker per core
# Many tests demand the same bits twice, or hold for the CPU's random stream. Those for a GPU ask for it by name.
os.environ["PPLCROWD_DEVICE"] = "cpu"
os.environ.setdefault("MPLBACKEND", "Agg")

import pytest  # noqa: E402
from hypothesis import HealthCheck, settings  # noqa: E402

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=30,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public research data sets, which is not part of the repository."""
    folder = Path(os.environ.get("PPLCROWD_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the research data sets are absent; set PPLCROWD_DATA to their folder")
    return folder
