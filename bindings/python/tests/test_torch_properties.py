"""Under torch's modes, transforms and subclasses, each operation is the plain call, or is refused.

Where one input is singled out, a seeded draw picks it.
"""

import contextlib
import io
import random

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.autograd import forward_ad
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

import nereid
from nereid.flash_attn.layers.rotary import RotaryEmbedding
from sample_calls import OPERATIONS
from support import DEVICE, DIM, Q_HEADS


def clones(tensors):
    return [each.clone() for each in tensors]


def assert_equal(actual, wanted):
    torch.testing.assert_close(list(actual), list(wanted), rtol=0, atol=0)


class Case:
    def __init__(self, name, seed):
        self.name = name
        self.call, self.make_inputs, self.written = OPERATIONS[name]
        self.inputs = clones(self.make_inputs())
        self.floats = [at for at, each in enumerate(self.inputs) if each.is_floating_point()]
        self.draw = random.Random(seed).choice

    def outcome(self, inputs, call=None):
        """The results, and the inputs as the call leaves them."""
        return [*(call or self.call)(*inputs), *inputs]

    def assert_like_plain(self, call):
        wanted = self.outcome(clones(self.inputs))
        assert_equal(self.outcome(clones(self.inputs), call), wanted)

    def replacing(self, index, change):
        inputs = clones(self.inputs)
        inputs[index] = change(inputs[index])
        return inputs

    def assert_refused(self, words, call, *inputs):
        with pytest.raises(nereid.Error, match=words):
            call(*inputs)


@pytest.fixture(params=OPERATIONS)
def case(request):
    return Case(request.param, request.node.name)


class DispatchLog(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.seen.append(str(function))
        return function(*args, **(kwargs or {}))


class FunctionLog(TorchFunctionMode):
    def __init__(self):
        self.seen = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.seen.append(str(function))
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("grad_mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("kind", [DispatchLog, FunctionLog])
def test_a_mode_sees_the_call(case, kind, grad_mode):
    mode = kind()
    case.assert_like_plain(within(case.call, grad_mode, lambda: mode))
    assert any(name.startswith("nereid.") for name in mode.seen)


def within(call, *contexts):
    def wrapped(*inputs):
        with contextlib.ExitStack() as stack:
            for context in contexts:
                stack.enter_context(context())
            return call(*inputs)

    return wrapped


CONTEXTS = {
    "device": lambda: torch.device("meta"),
    "autocast": lambda: torch.autocast(DEVICE, torch.float16),
    "dual_level": forward_ad.dual_level,
    "flops": lambda: FlopCounterMode(display=False),
}


@pytest.mark.parametrize("context", CONTEXTS)
def test_a_context_changes_nothing(case, context):
    case.assert_like_plain(within(case.call, CONTEXTS[context]))


TRACERS = {
    "real": lambda call: make_fx(call),
    "fake": lambda call: make_fx(call, tracing_mode="fake", _allow_non_fake_inputs=True),
    "symbolic": lambda call: make_fx(call, tracing_mode="symbolic", _allow_non_fake_inputs=True),
    "pre_dispatch": lambda call: make_fx(call, pre_dispatch=True),
    "functional": lambda call: make_fx(torch.func.functionalize(call)),
}


@pytest.mark.parametrize("tracer", TRACERS)
def test_a_graph_computes_from_its_inputs(case, tracer):
    graph = TRACERS[tracer](case.call)(*clones(case.make_inputs()))
    case.assert_like_plain(graph)
    needs_gradient = case.replacing(case.draw(case.floats), torch.Tensor.requires_grad_)
    case.assert_refused("needs a gradient", graph, *needs_gradient)


class Model(torch.nn.Module):
    def __init__(self, call):
        super().__init__()
        self.call = call

    def forward(self, *inputs):
        return self.call(*inputs), inputs[0].sum()  # torch cannot save a program with no result.


def test_an_exported_program(case):
    program = torch.export.export(Model(case.call), tuple(clones(case.make_inputs())))
    torch.export.save(program, file := io.BytesIO())
    loaded = torch.export.load(file).module()
    case.assert_like_plain(lambda *inputs: loaded(*inputs)[0])


def test_a_compiled_function(case):
    torch.compiler.reset()
    case.assert_like_plain(torch.compile(case.call, fullgraph=True, backend="aot_eager"))


def test_functionalize(case):
    case.assert_like_plain(torch.func.functionalize(case.call))


@pytest.mark.parametrize("maps_all", [False, True])
def test_vmap_is_a_loop(case, maps_all):
    mapped = range(len(case.inputs)) if maps_all else {case.draw(case.floats), *case.written}
    axes = tuple(1 if at in mapped else None for at in range(len(case.inputs)))
    other = [new if at in mapped else case.inputs[at] for at, new in enumerate(case.make_inputs())]
    pairs = zip(case.inputs, other, strict=True)
    inputs = [
        torch.stack(pair).movedim(0, 1) if axis else pair[0].clone()
        for pair, axis in zip(pairs, axes, strict=True)
    ]
    call = torch.vmap(lambda *each: case.outcome(each), axes)
    if maps_all and case.name == "shared_prefixes":
        return case.assert_refused("vmap would repeat", call, *inputs)
    wanted = zip(case.outcome(clones(case.inputs)), case.outcome(clones(other)), strict=True)
    assert_equal(call(*inputs), map(torch.stack, wanted))


def test_a_repeated_call_cannot_share_what_it_writes(case):
    read = [at for at in range(len(case.inputs)) if at not in case.written]
    index = case.draw(read if case.written else case.floats)
    twice = case.replacing(index, lambda each: TwoTensor(each, each.clone()))
    stacked = case.replacing(index, lambda each: torch.stack([each, each]))
    mapped = torch.vmap(case.call, tuple(0 if at == index else None for at in range(len(twice))))
    if case.written:
        case.assert_refused("which is written", case.call, *twice)
        case.assert_refused("which is written", mapped, *stacked)
    else:
        assert_equal([each[1] for each in mapped(*stacked)], case.call(*case.inputs))


def test_a_subclass_of_two_tensors_gets_both_results(case):
    other = clones(case.make_inputs())
    inputs = list(map(TwoTensor, clones(case.inputs), clones(other)))
    if case.name == "shared_prefixes":
        return case.assert_refused("TwoTensor would repeat", case.call, *inputs)
    outcome = case.outcome(inputs)
    assert_equal([each.a for each in outcome], case.outcome(case.inputs))
    assert_equal([each.b for each in outcome], case.outcome(other))
    assert all(inputs[at]._version > 0 for at in case.written)


class Tagged(torch.Tensor):
    """It has the default `__torch_function__`."""


def negated_view(tensor):
    return torch._neg_view(-tensor)


DISGUISES = {
    "parameter": lambda each: torch.nn.Parameter(each, requires_grad=False),
    "subclass": lambda each: each.as_subclass(Tagged),
    "collective": lambda each: AsyncCollectiveTensor(torch.stack([each, each]))[1],
    "negated": negated_view,
}


@pytest.mark.parametrize("grad_mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("disguise", DISGUISES)
def test_a_tensor_in_disguise(case, disguise, grad_mode):
    wanted = case.outcome(clones(case.inputs))
    for index in {case.draw(range(len(case.inputs))), *case.written[:1]}:
        with grad_mode():
            outcome = case.outcome(case.replacing(index, DISGUISES[disguise]))
            assert_equal([each.clone().as_subclass(torch.Tensor) for each in outcome], wanted)


def zero_tensor(like):
    return torch._efficientzerotensor(like.shape, dtype=like.dtype, device=like.device)


def test_a_zero_tensor_is_zeros_and_read_only(case):
    index = case.draw(case.floats)
    inputs = case.replacing(index, zero_tensor)
    if index in case.written:
        return case.assert_refused("ZeroTensor", case.call, *inputs)
    wanted = case.outcome(case.replacing(index, torch.zeros_like))
    assert_equal(clones(case.outcome(inputs)), wanted)


def freed(tensor):
    view = torch.stack([tensor, tensor])[1]
    view.untyped_storage().resize_(0)
    return view


class Stranger(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if "nereid" in str(function):
            return NotImplemented
        return super().__torch_function__(function, types, args, kwargs)


UNSERVABLE = {
    "sparse": torch.Tensor.to_sparse,
    "nested": lambda each: torch.nested.nested_tensor([each, each]),
    "no memory": freed,
    "meta": lambda each: each.to("meta"),
    "Stranger": lambda each: each.as_subclass(Stranger),
}


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
@pytest.mark.parametrize("cause", UNSERVABLE)
def test_what_no_kernel_can_read_is_refused(case, cause):
    if cause == "meta" and len(case.inputs) == 1:
        pytest.skip("a call of meta tensors alone is served")
    inputs = case.replacing(case.draw(case.floats), UNSERVABLE[cause])
    if cause == "Stranger" and case.name == "fa3_descaled_cache":  # Only torch reads descales.
        assert torch.equal(case.call(*inputs)[0], case.call(*case.inputs)[0])
    else:
        case.assert_refused(cause, case.call, *inputs)


@pytest.mark.parametrize("kind", ["meta", "fake"])
def test_tensors_without_values_get_the_right_layout(case, kind):
    mode = FakeTensorMode(allow_non_fake_inputs=True)  # Such as a module's own tables.
    convert = mode.from_tensor if kind == "fake" else lambda each: each.to("meta")
    inputs = list(map(convert, case.inputs))
    for got, real in zip(case.outcome(inputs), case.outcome(case.inputs), strict=True):
        assert (got.shape, got.stride(), got.dtype) == (real.shape, real.stride(), real.dtype)
        assert (type(got), got.device) == (type(inputs[0]), inputs[0].device)


def test_exactly_the_written_tensors_change_version(case):
    for call in (
        case.call,
        within(case.call, torch.inference_mode),
        within(case.call, DispatchLog),
    ):
        inputs = clones(case.inputs)
        call(*inputs)
        assert tuple(at for at, each in enumerate(inputs) if each._version) == case.written


def test_inference_tensors_are_written_anywhere(case):
    with torch.inference_mode():
        inputs = clones(case.inputs)
    assert_equal(case.outcome(inputs), case.outcome(case.inputs))


def test_any_tensor_that_needs_a_gradient_is_refused(case):
    wanted = case.outcome(clones(case.inputs))
    for index in case.floats:
        inputs = case.replacing(index, torch.Tensor.requires_grad_)
        case.assert_refused("needs a gradient", case.call, *inputs)
        assert_equal(inputs, case.inputs)
    with torch.no_grad():
        assert_equal(case.outcome(inputs), wanted)


def dual(function, tensor):
    with forward_ad.dual_level(), torch.no_grad():
        function(forward_ad.make_dual(tensor, torch.ones_like(tensor)))


DERIVATIVES = {
    "grad": ("gradient", lambda f, x: torch.func.grad(f)(x)),
    "vjp": ("gradient", torch.func.vjp),
    "jacrev": ("gradient", lambda f, x: torch.func.jacrev(f)(x)),
    "grad of vmap": ("gradient", lambda f, x: torch.func.vjp(torch.vmap(f), x[None])),
    "jvp": ("tangent", lambda f, x: torch.func.jvp(f, (x,), (torch.ones_like(x),))),
    "dual": ("tangent", dual),
}


@pytest.mark.parametrize("kind", DERIVATIVES)
def test_derivatives_are_refused(case, kind):
    index = case.draw(case.floats)

    def total(tensor):
        inputs = [tensor.new_zeros((), dtype=each.dtype) + each for each in case.inputs]
        inputs[index] = tensor.clone()
        return sum(each.sum() for each in case.outcome(inputs))

    words, differentiate = DERIVATIVES[kind]
    if (kind, case.name) == ("grad of vmap", "shared_prefixes"):
        words = "vmap would repeat"
    case.assert_refused(words, differentiate, total, case.inputs[index])


@pytest.mark.parametrize("tracer", ["fake", "functional"])
@pytest.mark.parametrize("max_seqlen", [16, None])
def test_a_rotary_module_keeps_no_tables_from_a_trace(tracer, max_seqlen):
    case, module = Case("rotary_module", 0), RotaryEmbedding(DIM, device=DEVICE)

    def rotate(qkv, starts, max_seqlen):
        module(qkv, seqlen_offset=starts, max_seqlen=max_seqlen, num_heads_q=Q_HEADS)
        return []

    TRACERS[tracer](lambda *inputs: rotate(*inputs, 16))(*clones(case.inputs))
    case.assert_like_plain(lambda *inputs: rotate(*inputs, max_seqlen))
