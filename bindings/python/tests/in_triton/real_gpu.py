"""The tensors of the tests that need a GPU."""

import pytest
import torch
import triton


class RealGpu:
    def __init__(self):
        if not torch.cuda.is_available():
            pytest.skip("needs a GPU")
        major, minor = torch.cuda.get_device_capability()
        self.capability = 10 * major + minor
        self.made = []
        triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.uint8, device="cuda"))

    def start(self):
        """The same calls of `tensor` then give the same values."""
        torch.manual_seed(0)
        self.made = []

    def tensor(self, *shape, dtype="float32"):
        values = torch.randint(0, 8, shape, device="cuda") * 0.75
        self.made.append(values.to(getattr(torch, dtype)))
        return self.made[-1]

    def contents(self):
        return [each.flatten().view(torch.uint8).tolist() for each in self.made]
