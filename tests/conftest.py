import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Test workers already fill the cores, and BLAS threads that wait on each other then crawl.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def public_data():
    """The folder of other authors' models and logs, which is not part of this repository."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data (../shared/data) is absent")
    return folder
