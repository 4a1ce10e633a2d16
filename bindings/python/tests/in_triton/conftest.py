"""Tests of whichever Triton is on the path. `tools/dev triton` runs them for each release.

With FAKE_CAPABILITY set, Triton and Nereid both launch on tests/fake_cuda, and their launches are
compared. Without it they launch on the GPU, and their results are.
"""

import os

import pytest

os.environ["NEREID_INTERPRET"] = "0"
os.environ.setdefault("TRITON_DEFAULT_FP_FUSION", "1")


@pytest.fixture(scope="session", autouse=True)
def caches(tmp_path_factory):
    for name in ("TRITON_CACHE_DIR", "NEREID_CACHE_DIR"):
        os.environ[name] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def fake():
    if "FAKE_CAPABILITY" not in os.environ:
        pytest.skip("needs the fake driver")
    from fake_gpu import FakeGpu

    return FakeGpu()


@pytest.fixture(scope="session")
def gpu():
    if "FAKE_CAPABILITY" in os.environ:
        pytest.skip("needs a GPU")
    from real_gpu import RealGpu

    return RealGpu()
