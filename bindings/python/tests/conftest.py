"""One suite serves both the GPU, where there is one, and the interpreter."""

import os

import pytest
import torch

if not torch.cuda.is_available():
    os.environ["NEREID_INTERPRET"] = "1"
pytest.register_assert_rewrite("support")
collect_ignore = ["in_triton"]  # It needs processes of its own, which `tools/dev` gives it.


def pytest_addoption(parser):
    parser.addoption(
        "--all-models", action="store_true", help="try every type of model that transformers has"
    )


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
