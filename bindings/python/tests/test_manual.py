"""The code samples of the README and docs/: C++ and C are compiled, and Python is run."""

import re
import subprocess
from pathlib import Path

import pytest
import torch

from gptq_support import save_quantized
from models import prompts, small_model
from support import DEVICE, normal

ROOT = Path(__file__).parents[3]

# The names that samples use without declaring them.
CPP_NAMES = """
#include <cstdio>
#include <nereid/nereid.hpp>
extern nereid::Runtime runtime;
extern nereid::Stream stream;
extern nereid::Tensor q, k, v, qkv, out, positions, x, y, out_a, lse_a, out_b, lse_b;
extern nereid::Tensor k_pool, v_pool, table, lengths, offsets, slots;
extern nereid::Tensor qweight, qzeros, scales, g_idx;
extern nereid::PagedShape shape;
extern nereid::PagedPlan plan;
extern nereid::PagedArgs args;
extern std::vector<nereid::PagedCache> layers;
extern std::string key, source;
extern nereid::MakeTrial make_trial;
extern int n, rows;
extern nereid::Grid blockIdx, threadIdx;
extern float radians;
"""
C_NAMES = """
#include <nereid/kernels.h>
#include <stdio.h>
extern nereid_runtime* runtime;
extern nereid_stream stream;
extern void *q, *k, *v, *out;
extern int batch, tokens;
"""


def samples(language):
    """Each one's page, first line and code."""
    found = []
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        text = page.read_text()
        for match in re.finditer(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
            found.append((page, text.count("\n", 0, match.start(1)) + 1, match[1]))
    assert found
    return found


@pytest.mark.parametrize(
    "language, compiler, names",
    [("cpp", "c++ -x c++ -std=c++20", CPP_NAMES), ("c", "cc -x c -std=c99", C_NAMES)],
    ids=["cpp", "c"],
)
def test_samples_compile(language, compiler, names):
    functions = [
        f'void sample_{number}(void) {{\n#line {line} "{page}"\n{code}}}\n'
        for number, (page, line, code) in enumerate(samples(language))
    ]
    flags = ["-fsyntax-only", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-I", ROOT / "include"]
    source = names + "".join(functions)
    subprocess.run([*compiler.split(), *flags, "-"], input=source, text=True, check=True)


@pytest.mark.parametrize(
    "page, line, code",
    [pytest.param(*each, id=f"{each[0].name}:{each[1]}") for each in samples("python")],
)
def test_a_python_sample_runs(page, line, code, tmp_path):
    if page.name == "triton.md":
        pytest.skip("in_triton/ runs it")
    model = small_model()
    model.save_pretrained(tmp_path)
    q, k, v = (normal(1, 100, heads, 128, dtype=torch.bfloat16) for heads in (32, 8, 8))
    query, key, value = (each[:, :, :8].transpose(1, 2) for each in (q, k, v))
    names = {"q": q, "k": k, "v": v, "query": query, "key": key, "value": value}
    names |= {"positions": torch.arange(100, device=DEVICE), "device": DEVICE}
    names |= {"model": model, "name": tmp_path, "inputs": prompts("111")}
    if "checkpoint" in code:
        names["checkpoint"] = tmp_path / "gptq"
        save_quantized(small_model(), names["checkpoint"])
    exec(compile("\n" * (line - 1) + code, page, "exec"), names)
