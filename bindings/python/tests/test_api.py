"""Nereid's own attention calls and objects."""

import copy
import gc
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import nereid
from support import (
    DEVICE,
    DIM,
    KV_HEADS,
    Q_HEADS,
    SIZES,
    angles,
    assert_near,
    assert_result,
    attention,
    counting,
    heads,
    integers,
    needs_gpu,
    normal,
    rotated,
)


def test_parts_merge_into_the_whole():
    q, k, v = heads(2, 9, 40)
    parts = []
    for keys in (slice(0, 25), slice(25, 40)):
        lse = torch.empty(2, Q_HEADS, 9, device=DEVICE)
        parts.append((nereid.flash_attention(q, k[:, keys], v[:, keys], lse=lse), lse))
    assert_result((nereid.merge(parts, lse=lse), lse), attention(q, k, v))


def test_a_score_function_with_a_bias_and_a_mask():
    q, k, v = heads(2, 9, 40)
    function = nereid.ScoreFunction(
        range="return {3, keys};",
        mask="return key != 5;",
        score="return score + table(head, key);",
        tensors={"table": (torch.float32, 2)},
    )
    table, bias = normal(Q_HEADS, 40, dtype=torch.float32), normal(2, 1, 9, 40)
    mask = normal(1, 1, 9, 40) > -1
    scoring = nereid.Scoring(bias=bias, function=function, function_tensors=[table], mask=mask)
    total = (bias + table[:, None]).masked_fill(~mask, -torch.inf)
    total[..., [0, 1, 2, 5]] = -torch.inf
    assert_near(nereid.flash_attention(q, k, v, scoring=scoring), attention(q, k, v, bias=total)[0])


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda old: pickle.loads(pickle.dumps(old))])
def test_frequencies_and_score_functions_go_with_a_copied_model(duplicate):
    frequencies = nereid.RopeFrequencies(DIM, 500000, nereid.YarnScaling(4, 512))
    assert duplicate(frequencies).radians == frequencies.radians
    scoring = nereid.Scoring(function=nereid.ScoreFunction(range="return {0, 1};"))
    q, k, v = counting(1, 1, 3)
    assert (nereid.flash_attention(q, k, v, scoring=duplicate(scoring)) == 1).all()


def test_fp8_queries_give_bfloat16():
    q, k, v = heads(1, 9, 40, dtype=torch.float8_e4m3fn)
    scales = nereid.Scales(*torch.tensor([0.5, 1.5, 2], device=DEVICE))
    out = nereid.flash_attention(q, k, v, scales=scales)
    assert out.dtype == torch.bfloat16
    assert_near(out, 2 * attention(q, k, v, scale=0.75 / 8)[0], 0.1)


def test_an_engines_steps_through_the_page_pool():
    shape = nereid.PagedShape(**SIZES)
    plan = nereid.PagedPlan(shape)
    pool = nereid.PagePool(
        shape, torch.from_dlpack, layers=2, pages=4, max_length=64, max_batch=2, max_tokens=64
    )

    def step(batch, q, k, v):
        tables, q = pool.extend(batch), q.clone()
        rotary = nereid.Rotary(tables.positions)
        nereid.append(plan, k, v, pool.cache(1), tables.slots, rotary=rotary, q=q)
        return nereid.paged_attention(
            plan, q, pool.cache(1), tables.block_table, tables.lengths,
            query_offsets=tables.query_offsets, page_offsets=tables.page_offsets,
            max_queries=max(batch.values()),
        )  # fmt: skip

    q, k, v = (each[0] for each in heads(1, 22, 22))
    parent = pool.allocate()
    prompt = step({parent: 20}, q[:20], k[:20], v[:20])
    child = pool.fork(parent)
    assert pool.pages_needed({parent: 2, child: 1}) == 1
    both = step({parent: 2, child: 1}, *(each[[20, 21, 20]] for each in (q, k, v)))
    radians = angles(integers(range(22)))
    exact, _ = attention(rotated(q, radians), rotated(k, radians), v, causal=True)
    assert_near(torch.cat([prompt, both]), exact[[*range(22), 20]])
    plan.check()

    with pytest.raises(nereid.Error) as full:
        pool.extend({child: 40})
    assert full.value.code == "pool_full"
    assert pool.padded_batch(2, 5).slots.tolist()[3:] == [-1, -1]
    pool.truncate(child, 16)
    pool.free(parent)
    assert (pool.length(child), pool.free_pages()) == (16, 3)


@pytest.mark.parametrize("gives_places", [True, False])
def test_a_prepared_step_norms_rotates_appends_and_attends(gives_places):
    runtime = nereid.Runtime(require_prepared=True)
    scoring = nereid.Scoring(soft_cap=5)
    shape = nereid.PagedShape(**SIZES, ragged=True, scoring=scoring)
    rotary_shape = nereid.RopeShape(dtype="f16", q_heads=Q_HEADS, head_dim=DIM, interleaved=True)
    step_shape = nereid.StepShape(shape, rotary_shape, q_norm=True, k_norm=True)
    nereid.prepare(step_shape, max_batch=1, max_length=32, runtime=runtime)
    plan = nereid.PagedPlan(shape, runtime=runtime)
    qkv = normal(21, Q_HEADS + 2 * KV_HEADS, DIM)
    given = qkv.clone()
    cache = normal(2, KV_HEADS, 16, DIM), normal(2, KV_HEADS, 16, DIM)
    q_norm, k_norm = normal(DIM), normal(DIM, dtype=torch.float32)
    lse = torch.empty(21, Q_HEADS, device=DEVICE)

    def step(begin, end):
        positions = integers(range(begin, end))
        return nereid.attention_step(
            plan, *qkv[begin:end].split([Q_HEADS, KV_HEADS, KV_HEADS], 1), cache,
            integers([[1, 0]]), integers([end]),
            slots=(positions + 16) % 32 if gives_places else None,
            rotary=nereid.Rotary(positions if gives_places else None, interleaved=True),
            q_norm=q_norm, k_norm=k_norm, norm_eps=0.5, lse=lse[begin:end], scale=0.1,
            scoring=scoring, query_offsets=integers([0, end - begin]), max_queries=end - begin,
        )  # fmt: skip

    def treated(x, weights):
        normed = torch.rms_norm(x.double(), [DIM], weights.double(), 0.5)
        return rotated(normed, angles(integers(range(21))), interleaved=True)

    out = torch.cat([step(0, 20), step(20, 21)])
    q, k, v = given.split([Q_HEADS, KV_HEADS, KV_HEADS], 1)
    exact = attention(treated(q, q_norm), treated(k, k_norm), v, causal=True, cap=5, scale=0.1)
    assert_result((out, lse.T), exact)
    assert torch.equal(qkv, given)
    plan.check()


def test_a_pool_keeps_branches_and_frees_what_has_left_its_window():
    shape = nereid.PagedShape(**SIZES)
    plan = nereid.PagedPlan(shape)
    size = {"pages": 2, "max_length": 100, "max_batch": 1, "max_tokens": 8}
    pool = nereid.PagePool(shape, torch.from_dlpack, **size, sliding_window=9)
    q, k, v = (each[0] for each in heads(1, 8, 8))
    sequence, accepted = pool.allocate(), [0, 2, 3, 7]
    for _ in range(20):
        nereid.append(plan, k, v, pool.cache(0), pool.extend({sequence: 8}).slots)
        pool.keep_branches({sequence: (8, accepted)})
    assert pool.length(sequence) == 80

    step = pool.extend({sequence: 1})
    nereid.append(plan, k[:1], v[:1], pool.cache(0), step.slots)
    out = nereid.paged_attention(
        plan, q[:1], pool.cache(0), step.block_table, step.lengths,
        page_offsets=step.page_offsets, scoring=nereid.Scoring(window=(8, -1)),
    )  # fmt: skip
    seen = [*accepted, *accepted, 0]
    assert_near(out, attention(q[:1], k[seen], v[seen], causal=True)[0])
    assert step.block_table.tolist()[:4] == [-1] * 4
    with pytest.raises(nereid.InvalidArgument, match="must keep at least 72"):
        pool.truncate(sequence, 71)
    with pytest.raises(nereid.InvalidArgument, match="must rise"):
        pool.keep_branches({sequence: (2, [1, 0])})


def test_a_pools_tensors_keep_its_memory():
    size = {"pages": 1024, "max_length": 1, "max_batch": 1, "max_tokens": 1}
    k, _ = nereid.PagePool(nereid.PagedShape(**SIZES), torch.from_dlpack, **size).cache(0)
    gc.collect()
    assert k.device.type == DEVICE and k.add_(1).mean() == 1


def test_a_plan_reports_a_page_outside_the_pool():
    plan = nereid.PagedPlan(nereid.PagedShape(**SIZES))
    cache = normal(2, 1, KV_HEADS, 16, DIM).unbind()
    out = nereid.paged_attention(
        plan, normal(1, Q_HEADS, DIM), cache, integers([[7]]), integers([3])
    )
    assert out.isnan().all()
    with pytest.raises(nereid.InvalidArgument, match="page id"):
        plan.check()


def test_prepared_kernels_are_all_that_a_strict_runtime_has():
    runtime = nereid.Runtime(require_prepared=True)
    q, k, v = heads(1, 9, 9)
    rotary = nereid.Rotary(integers(range(9)))
    with pytest.raises(nereid.Error) as missed:
        nereid.rope(q, k, rotary, runtime=runtime)
    assert missed.value.code == "not_prepared"

    rotary_shape = nereid.RopeShape(dtype="f16", q_heads=Q_HEADS, k_heads=KV_HEADS, head_dim=DIM)
    for shape in (
        rotary_shape,
        nereid.FlashShape(**SIZES, causal=True, batch_invariant=True),
        nereid.MergeShape(dtype=np.float16, dim=DIM),
        nereid.RotaryAppendShape(nereid.PagedShape(**SIZES), rotary_shape),
    ):
        nereid.prepare(shape, max_batch=1, max_length=16, runtime=runtime)
    loaded = nereid.kernels(runtime)
    assert {each.name.split("_")[1] for each in loaded} == {"rope", "flash", "merge", "append"}
    nereid.rope(q, k, rotary, runtime=runtime)
    out = nereid.flash_attention(q, k, v, causal=True, runtime=runtime)
    assert_near(out, attention(q, k, v, causal=True)[0])
    nereid.flash_attention(q, k, v, causal=True, batch_invariant=True, runtime=runtime)
    assert nereid.kernels(runtime) == loaded


def test_the_interpreter_acts_as_the_chip_that_is_named():
    device = nereid.device(nereid.Runtime(interpret=True, interpret_chip="sm_89:128"))
    assert (device.arch, device.multiprocessors) == ("sm_89", 128)


def test_threads_share_the_default_runtime():
    inputs = [heads(1, 9, 9 + index) for index in range(8)]
    with ThreadPoolExecutor(4) as threads:
        outs = threads.map(lambda each: nereid.flash_attention(*each, causal=True), inputs)
    for out, each in zip(outs, inputs, strict=True):
        assert_near(out, attention(*each, causal=True)[0])


@pytest.mark.parametrize(
    "kind, words, changes",
    [
        (TypeError, "lse must be a tensor with __dlpack__, not list", {"lse": [1]}),
        (TypeError, "scale cannot be 'big'", {"scale": "big"}),
        (TypeError, "window cannot be 4", {"scoring": nereid.Scoring(window=4)}),
        (TypeError, "function cannot be", {"scoring": nereid.Scoring(function="return 1;")}),
        (TypeError, "runtime cannot be", {"runtime": nereid.RopeFrequencies(8, 10)}),
        (TypeError, "cudaStream_t", {"stream": "default"}),
        (ValueError, "soft_cap must be", {"scoring": nereid.Scoring(soft_cap=-1)}),
    ],
)
def test_bad_arguments_are_named(kind, words, changes):
    with pytest.raises(kind, match=words):
        nereid.flash_attention(*heads(1, 2, 2), **changes)


def test_cpu_tensors_need_the_interpreter():
    with pytest.raises(nereid.InvalidArgument, match="q is on the CPU.*NEREID_INTERPRET=1"):
        nereid.flash_attention(
            *(each.cpu() for each in heads(1, 2, 2)), runtime=nereid.Runtime(interpret=False)
        )


@needs_gpu
def test_tensors_on_the_wrong_device():
    q, k, v = heads(1, 2, 2)
    with pytest.raises(nereid.InvalidArgument, match="k is on the CPU, but q is on cuda:0"):
        nereid.flash_attention(q, k.cpu(), v)
    with pytest.raises(nereid.InvalidArgument, match="interpreter is on"):
        nereid.flash_attention(q, k, v, runtime=nereid.Runtime(interpret=True))


def test_a_read_only_array_is_not_written():
    q = np.ones((1, 2, DIM), np.float32)
    q.flags.writeable = False
    with pytest.raises(nereid.InvalidArgument, match="q is written, but is read-only"):
        nereid.rope(q, None, nereid.Rotary(np.arange(1)), runtime=nereid.Runtime(interpret=True))


class ExportsCopies:
    def __init__(self, array, is_flagged):
        self.array, self.is_flagged = array, is_flagged
        self.__dlpack_device__ = array.__dlpack_device__

    def __dlpack__(self, **options):
        if self.is_flagged:
            return self.array.__dlpack__(**options, copy=True)
        return self.array.copy().__dlpack__()


@pytest.mark.parametrize("is_flagged", [False, True])
def test_a_copy_is_read_but_not_written(is_flagged):
    copies = ExportsCopies(np.ones((1, 2, DIM), np.float32), is_flagged)
    rotary, runtime = nereid.Rotary(np.zeros(1, np.int32)), nereid.Runtime(interpret=True)
    with pytest.raises(nereid.InvalidArgument, match="q is written, but .* exports a copy"):
        nereid.rope(copies, None, rotary, runtime=runtime)
    out = np.zeros_like(copies.array)
    nereid.rope(copies, None, rotary, q_out=out, runtime=runtime)
    assert (out == 1).all()


class OnlyDlpack:
    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


class OldDlpack(OnlyDlpack):
    def __init__(self, tensor):
        super().__init__(tensor)
        self.__dlpack__ = lambda stream=None: tensor.__dlpack__(stream=stream)


class OldTorchTensor(torch.Tensor):
    __dlpack_c_exchange_api__ = None


@pytest.mark.parametrize(
    "wrap", [OnlyDlpack, OldDlpack, lambda tensor: tensor.as_subclass(OldTorchTensor)]
)
def test_tensors_without_the_exchange_table(wrap):
    q, k, v = heads(1, 9, 20)
    k, v, out = k[:, 3:], v[:, 3:], torch.empty_like(q)
    nereid.flash_attention(wrap(q), wrap(k), wrap(v), out=wrap(out), causal=True)
    assert_near(out, attention(q, k, v, causal=True)[0])
