"""Configs, autotuning and records. On the fake driver, a launch takes as long as the test says."""

import re
from pathlib import Path

import pytest
import triton
import triton.language as tl

import nereid
from conventions import scale

CONFIGS = [triton.Config({"BLOCK": 64}, num_warps=4), triton.Config({"BLOCK": 256}, num_warps=2)]


def by_block(meta):
    return (triton.cdiv(meta["n"], meta["BLOCK"]),)


def by_programs(launch):
    return launch.grid[0]


def shape_of(fake, kernel, *args, **kwargs):
    """The programs and the threads of the call's own launch, which follows any tuning."""
    with fake.watching(milliseconds=by_programs) as launches:
        kernel[by_block](*args, **kwargs)
    return launches[-1].grid[0], launches[-1].block[0]


def test_tuning_leaves_a_record_for_the_next_runtime(fake, tmp_path):
    def kernel_in(**options):
        runtime = nereid.Runtime(cache_dir=tmp_path, **options)
        return nereid.TritonKernel(triton.autotune(CONFIGS, ["n"])(scale), runtime=runtime)

    x, kernel = fake.tensor(1024), kernel_in(autotune=False)
    assert shape_of(fake, kernel, x, x, 1024) == (16, 128)
    with fake.watching(milliseconds=by_programs):
        choice = kernel.tune(x, x, 1024, grid=by_block)
    assert (choice.config["BLOCK"], choice.source) == (256, "tuning_record")
    assert "BLOCK: 256" in next(tmp_path.glob("records/*.yaml")).read_text()

    later = kernel_in(autotune=False)
    assert shape_of(fake, later, x, x, 1000) == (4, 64)
    assert shape_of(fake, later, x, x, 1024, BLOCK=128, num_warps=4) == (8, 128)
    half = fake.tensor(1024, dtype="float16")
    assert later.warmup(half, x, 1024, grid=by_block).source == "shipped_default"
    assert shape_of(fake, kernel_in(autotune=True), half, x, 1024) == (4, 64)


@triton.jit
def activate(x, n, BLOCK: tl.constexpr, KIND: tl.constexpr):
    tl.static_assert(KIND != "refused")
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + at, tl.abs(tl.load(x + at)) if KIND == "abs" else 0.0)


def test_configs_may_hold_any_constant_and_those_that_fail_are_passed_over(fake):
    kinds = [(32, "refused"), (64, "zero"), (128, "abs"), (256, "refused")]
    configs = [{"BLOCK": block, "KIND": kind} for block, kind in kinds]
    kernel = nereid.TritonKernel(activate, configs=configs, key=["n"], restore_value=["x"])
    x = fake.tensor(1024)
    assert kernel.warmup(x, 1024, grid=by_block).config["KIND"] == "zero"
    with fake.watching(milliseconds=by_programs):
        assert kernel.tune(x, 1024, grid=by_block).config == {**configs[2], "num_warps": 4}


def test_warmup_prepares(fake):
    runtime, x = nereid.Runtime(require_prepared=True), fake.tensor(1024)
    kernel = nereid.TritonKernel(scale, configs=CONFIGS, key=["n"], runtime=runtime)
    with pytest.raises(nereid.Error, match="require_prepared"):
        kernel[by_block](x, x, 1024)
    kernel.warmup(x, x, 1024, grid=by_block)
    assert shape_of(fake, kernel, x, x, 512) == (8, 128)
    assert [each.name for each in nereid.kernels(runtime)] == ["scale"]


def test_what_nereid_would_not_run_is_refused(fake):
    hooked = [triton.Config({"BLOCK": 64}, pre_hook=print), *CONFIGS]
    pruning = {"early_config_prune": print}
    for kernel, options, cause in [
        (triton.heuristics({"BLOCK": print})(scale), {}, "triton.heuristics"),
        (triton.autotune(hooked, [])(scale), {}, "pre_hook"),
        (triton.autotune(CONFIGS, [], pre_hook=print)(scale), {}, "pre_hook"),
        (triton.autotune(CONFIGS, [], prune_configs_by=pruning)(scale), {}, "prune_configs_by"),
        (triton.autotune(CONFIGS, [])(scale), {"configs": CONFIGS}, "already"),
        (scale, {"configs": [{"factor": 2}]}, "make it a tl.constexpr"),
        (scale, {"key": ["size"]}, "key names 'size'"),
    ]:
        with pytest.raises(nereid.Error, match=cause):
            nereid.TritonKernel(kernel, **options)
    with pytest.raises(TypeError, match="a folder or a function"):
        nereid.TritonKernel(print)


def test_the_manuals_sample_runs(fake):
    page = Path(__file__).parents[4] / "docs/triton.md"
    before, code = re.match(r"(.*?```python\n)(.*?)```", page.read_text(), re.DOTALL).groups()
    names = {"__name__": "manual", "x": fake.tensor(1000), "out": fake.tensor(1000)}
    with fake.watching(milliseconds=by_programs) as launches:
        exec(compile("\n" * before.count("\n") + code, page, "exec"), names)
    assert [launch.grid[0] for launch in launches[:2]] == [4, 8]
    assert names["best"].config["BLOCK"] == 1024
    assert Path(names["folder"], "double.cubin").exists()
