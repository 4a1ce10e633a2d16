"""Particular meetings with torch. test_torch_properties.py has what holds for every operation."""

import gc
import subprocess
import sys

import pytest
import torch
import torch.distributed as distributed
from test_torch_properties import Model
from torch.distributed._functional_collectives import all_gather_tensor
from torch.distributed.tensor import DTensor, Replicate, init_device_mesh
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.functional import scaled_dot_product_attention as torch_sdpa
from torch.utils.flop_counter import FlopCounterMode, sdpa_flop_count

import nereid
from nereid import scaled_dot_product_attention as sdpa
from sample_calls import FUNCTION, OPERATIONS, floats
from support import DEVICE, DIM, Q_HEADS, SIZES, assert_near, heads, integers, normal


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def qkv():
    return [normal(2, Q_HEADS, 3, DIM) for _ in range(3)]


def operators_called(call):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        call()
    return {event.name for event in profile.events() if event.name.startswith("nereid::")}


@pytest.mark.filterwarnings("ignore:.*Profiler clears events")
def test_plain_tensors_bypass_the_dispatcher():
    q, k, v = qkv()
    assert not operators_called(lambda: sdpa(q, k, v))
    with torch.no_grad(), torch.device(DEVICE):
        assert not operators_called(lambda: sdpa(torch.nn.Parameter(q), k, v))
    assert operators_called(lambda: sdpa(q, k, torch._neg_view(v))) == {"nereid::flash_attention"}


def test_compiled_derivatives_are_refused():
    q, k, v = qkv()
    with pytest.raises(nereid.Unsupported, match="q needs a gradient"):
        torch.compile(torch.func.grad(lambda q: sdpa(q, k, v).sum()), backend="aot_eager")(q)
    tangent = lambda v: torch.func.jvp(lambda v: sdpa(q, k, v), (v,), (torch.ones_like(v),))  # noqa: E731
    with pytest.raises(nereid.Unsupported, match="v has a tangent"):
        torch.compile(tangent, backend="aot_eager")(v)


def test_a_learnt_scale_is_refused():
    q, k, v = qkv()
    scale = torch.tensor(0.25)
    assert torch.equal(sdpa(q, k, v, scale=scale), sdpa(q, k, v, scale=0.25))
    with pytest.raises(nereid.Unsupported, match="scale is a tensor"):
        sdpa(q, k, v, scale=scale.requires_grad_())


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
def test_a_mask_must_be_strided():
    q, k, v = qkv()
    mask = normal(2, 3)
    for kind, given in ("sparse", mask.to_sparse()), ("nested", torch.nested.nested_tensor([mask])):
        with pytest.raises(nereid.Unsupported, match=f"attn_mask is a {kind}"):
            sdpa(q[:, :, :2], k, v, given, is_causal=True)


def test_a_traced_call_is_no_constant():
    q, k, v = qkv()
    graph = make_fx(lambda q, k, v: sdpa(q, k, v))(q, k, v)
    assert_near(graph(q, k, torch.ones_like(v)), torch.ones_like(q))


def test_a_write_spoils_what_autograd_saved():
    x = heads(1, 3, 3)[0]
    y = (torch.ones_like(x, requires_grad=True) * x).sum()
    nereid.rope(x, None, nereid.Rotary(integers([1, 2, 3])))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()


def small_pool():
    size = {"pages": 4, "max_length": 64, "max_batch": 2, "max_tokens": 64}
    return nereid.PagePool(nereid.PagedShape(**SIZES), torch.from_dlpack, **size)


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x[:, 1:]])
def test_a_write_to_what_a_transform_captures_is_refused(view):
    x = heads(1, 2, 0)[0]

    def loss(w, x):
        before = (w * x).sum()
        nereid.rope(view(x), None, nereid.Rotary(view(integers([[3, 4]]))))
        return before

    with pytest.raises(nereid.Unsupported, match="q is written, so the derivative transform"):
        torch.func.grad(lambda w: loss(w, x))(normal(1))
    with pytest.raises(RuntimeError, match="captured Tensor|q is written"):
        torch.compile(torch.func.grad(lambda w: loss(w, x)), backend="aot_eager")(normal(1))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        torch.func.grad(loss)(normal(1), x)


def test_a_pools_step_moves_the_versions_of_what_it_overwrites():
    pool = small_pool()
    parent = pool.allocate()
    views = [*pool.extend({parent: 3}), *pool.padded_batch(2, 4), *pool.cache(0)]
    child = pool.fork(parent)
    before = [each._version for each in views]
    pool.extend({child: 1})
    assert all(each._version > old for each, old in zip(views, before, strict=True))


def test_keeping_a_branch_moves_the_versions_of_the_cache():
    pool = small_pool()
    sequence = pool.allocate()
    pool.extend({sequence: 3})
    before = [each._version for each in pool.cache(0)]
    pool.keep_branches({sequence: (3, [0, 2])})
    assert all(each._version > old for each, old in zip(pool.cache(0), before, strict=True))


@pytest.mark.parametrize("pre_dispatch", [False, True])
def test_a_pools_step_is_not_traced(pre_dispatch):
    pool = small_pool()
    sequence = pool.allocate()
    with pytest.raises(nereid.Unsupported, match="page pool's step"):
        make_fx(lambda: pool.extend({sequence: 1}).slots + 1, pre_dispatch=pre_dispatch)()
    with pytest.raises(nereid.Unsupported, match="page pool's step"):
        make_fx(lambda: pool.keep_branches({sequence: (0, [])}), pre_dispatch=pre_dispatch)()
    with FlopCounterMode(display=False):
        assert pool.extend({sequence: 2}).positions.tolist() == [0, 1]


@pytest.mark.parametrize("wrap", [torch.vmap, lambda call: torch.vmap(torch.vmap(call))])
def test_vmap_is_as_torchs(wrap):
    tensors = [normal(2, 1, 2, Q_HEADS, 3, DIM) for _ in range(3)]
    exact = torch_sdpa(*[each.double() for each in tensors])
    assert_near(wrap(sdpa)(*tensors), exact)
    assert_near(torch.compile(wrap(sdpa), fullgraph=True, backend="aot_eager")(*tensors), exact)
    assert torch.vmap(sdpa)(*[each[:0] for each in tensors]).shape == exact[:0].shape


@pytest.mark.parametrize(
    "name, pairs",
    [
        ("sdpa", 3 * 3),
        ("flash_attention_into", 3 * 5),
        ("packed_drop_in", 2 * 2 + 3 * 3),
        ("paged_attention", 5 + 10),
        ("attention_step", 5 + 10),
        ("appending_drop_in", 4 + 9),
        ("rope", 0),
    ],
)
def test_flops_are_counted_as_torch_counts_its_own(name, pairs):
    call, make_inputs, _ = OPERATIONS[name]
    inputs = make_inputs()
    with FlopCounterMode(display=False) as counter:
        call(*inputs)
    one_pair = sdpa_flop_count(*[(1, Q_HEADS, 1, DIM)] * 3)
    assert counter.get_total_flops() == pairs * one_pair


@pytest.fixture
def group(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    yield distributed.group.WORLD
    distributed.destroy_process_group()


def test_distributed_tensors(group):
    q, k, _ = qkv()
    gathered = all_gather_tensor(k.cpu(), 0, group).to(DEVICE)
    assert torch.equal(sdpa(q[1:], gathered[1:], gathered[1:]), sdpa(q[1:], k[1:], k[1:]))
    replicated = DTensor.from_local(q.cpu(), init_device_mesh("cpu", (1,)), [Replicate()])
    with pytest.raises(nereid.Unsupported, match="q is a DTensor"):
        sdpa(replicated, replicated, replicated)


def with_values(frequencies, function):
    def call(q, k, v, positions, table):
        nereid.rope(q, k, nereid.Rotary(positions, frequencies=frequencies))
        scoring = nereid.Scoring(function=function, function_tensors=[table])
        return [q + 0, nereid.flash_attention(q, k, v, scoring=scoring)]

    return call


LOADER = """
import importlib.util, pathlib, sys, {first}
importlib.util.find_spec("torch")
import nereid, torch
shape = nereid.PagedShape(dtype="f16", q_heads=4, kv_heads=2, head_dim=64, shared_prefixes=True)
others = nereid.RopeFrequencies(64, 10000), nereid.PagedPlan(shape), nereid.Runtime()
folder = pathlib.Path(sys.argv[1])
for name, (inputs, wanted) in torch.load(folder / "cases").items():
    program = torch.export.load(folder / (name + ".pt2")).module()
    try:
        torch.testing.assert_close(program(*inputs)[0], wanted, rtol=0, atol=0)
        print(name, "is equal")
    except nereid.Unsupported as error:
        print(name, "is refused" if "another process" in str(error) else error)
"""


@pytest.mark.parametrize("first, strict", [("nereid", False), ("torch", True)])
def test_a_saved_program_has_its_values_but_no_other_object(first, strict, tmp_path):
    runtime = nereid.Runtime()
    frequencies = nereid.RopeFrequencies(DIM, 500000, nereid.YarnScaling(4, 1024))
    programs = {
        "values": (
            with_values(frequencies, FUNCTION),
            [*heads(1, 3, 3), integers([1, 50, 900]), floats(Q_HEADS, 3)],
        ),
        "plan": (OPERATIONS["paged_attention"].call, OPERATIONS["paged_attention"].make_inputs()),
        "runtime": (lambda *each: [nereid.flash_attention(*each, runtime=runtime)], heads(1, 3, 5)),
    }
    cases = {}
    for name, (call, inputs) in programs.items():
        cases[name] = inputs, call(*[each.clone() for each in inputs])
        samples = tuple(each.clone() for each in inputs)
        program = torch.export.export(Model(call), samples, strict=strict)
        torch.export.save(program, tmp_path / f"{name}.pt2")
    torch.save(cases, tmp_path / "cases")
    command = [sys.executable, "-c", LOADER.format(first=first), tmp_path]
    output = subprocess.check_output(command, text=True)
    assert output.splitlines() == ["values is equal", "plan is refused", "runtime is refused"]


def test_a_graph_outlives_its_values_but_not_its_runtime():
    def rotate(q, runtime=None):
        frequencies = nereid.RopeFrequencies.from_radians([0.25] * (DIM // 2), 2)
        nereid.rope(q, None, nereid.Rotary(positions, frequencies=frequencies), runtime=runtime)
        return q

    q, positions = heads(1, 3, 3)[0], integers([1, 2, 3])
    with_frequencies = make_fx(lambda q: rotate(q))(q.clone())
    with_runtime = make_fx(lambda q: rotate(q, nereid.Runtime()))(q.clone())
    gc.collect()
    assert torch.equal(with_frequencies(q.clone()), rotate(q.clone()))
    with pytest.raises(nereid.Unsupported, match="runtime that has been freed"):
        with_runtime(q)


def test_compiled_code_tells_objects_apart_by_text_that_another_process_would_repeat():
    def backend(graph, _):
        codes.append(graph.code)
        return graph

    def rotate(q, frequencies, runtime):
        nereid.rope(q, None, nereid.Rotary(positions, frequencies=frequencies), runtime=runtime)
        return q

    codes, runtime = [], nereid.Runtime()
    q, positions = heads(1, 3, 3)[0], integers([1, 2, 3])
    compiled = torch.compile(rotate, fullgraph=True, backend=backend)
    for base in (10000, 500000, 10000):
        objects = nereid.RopeFrequencies(DIM, base), runtime
        assert torch.equal(compiled(q.clone(), *objects), rotate(q.clone(), *objects))
    assert len(codes) == 2 and "500000" in codes[1] and runtime._unique_name not in codes[1]


def test_the_text_of_a_value_survives_inductor():
    function = nereid.ScoreFunction(
        score='// """ \\n \'\nreturn score + table(head, key);', tensors={"table": ("f32", 2)}
    )
    call = with_values(nereid.RopeFrequencies(DIM, 500000), function)
    q, k, v = heads(1, 3, 3)
    rest = v, integers([1, 2, 3]), floats(Q_HEADS, 3)
    out = torch.compile(lambda *each: call(*each)[1], fullgraph=True)(q.clone(), k.clone(), *rest)
    assert torch.equal(out, call(q, k, *rest)[1])


def test_a_streams_address_is_not_exported():
    model = Model(lambda *each: nereid.flash_attention(*each, stream=0x1000))
    with pytest.raises(nereid.Unsupported, match="stream"):
        torch.export.export(model, heads(1, 3, 5))


def test_another_librarys_tensor_cannot_go_through_the_dispatcher():
    q, k, v = heads(1, 3, 5)
    with pytest.raises(nereid.Unsupported, match="k is a ndarray"):
        nereid.flash_attention(torch._neg_view(q), k.cpu().numpy(), v)


def test_a_torch_that_is_too_old_is_refused_only_where_it_fails():
    program = """
import torch
del torch.library.register_vmap
import nereid
q, rotary = torch.ones(0, 1, 8), nereid.Rotary(torch.arange(0))
nereid.rope(q, None, rotary, runtime=nereid.Runtime(interpret=True))
try:
    nereid.rope(torch._neg_view(q), None, rotary)
except nereid.Unsupported as error:
    print(error)
"""
    assert "needs torch 2.11" in subprocess.check_output([sys.executable, "-c", program], text=True)
