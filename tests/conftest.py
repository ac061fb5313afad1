import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# The tests' tensors are too small to gain from threads.
torch.set_num_threads(1)


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("ASREP_DATA")
    if not folder or not Path(folder, "beauty").is_dir():
        pytest.skip("ASREP_DATA does not hold the real data sets")
    return Path(folder)
