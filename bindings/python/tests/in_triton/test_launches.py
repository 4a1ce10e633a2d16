"""Nereid asks of the driver what Triton asks: the same cubin, grid, attributes and bytes."""

import gc
import os
import shutil
import weakref

import pytest

import nereid
from conventions import CALLS, Call, host_descriptors, scale
from fake_gpu import Tensor, parameter_sizes


def launches_of(fake, launcher, call, sizes):
    with fake.watching(sizes) as launches:
        launcher[call.grid](*call.args, **call.kwargs)
    assert len(launches) == 1
    return launches


def check_same(fake, kernel, call):
    """Gives Triton's launch, and the sizes of its parameters."""
    compiled = call.kernel.warmup(*call.args, grid=call.grid, **call.kwargs)
    sizes = parameter_sizes(compiled.asm["ptx"])
    wanted = launches_of(fake, call.kernel, call, sizes)
    assert launches_of(fake, kernel, call, sizes) == wanted
    return wanted, sizes


@pytest.mark.parametrize("make", CALLS)
def test_a_launch_is_tritons(fake, make):
    kernel = nereid.TritonKernel(make(fake).kernel)
    for _ in ("cold", "warm, with other tensors"):
        check_same(fake, kernel, make(fake))


def test_each_call_gets_its_own_specialisation(fake):
    kernel = nereid.TritonKernel(scale)
    x, half = fake.tensor(64), fake.tensor(64, dtype="float16")
    cubins = set()
    for args, kwargs in 2 * [
        ((x, x, 64), {}),
        ((x, x, 63), {}),
        ((x, x, 1), {}),
        ((x, x, 2**31), {}),
        ((x[1:], x, 64), {}),
        ((half, x, 64), {}),
        ((x, x, 64), {"BLOCK": 128}),
        ((x, x, 64), {"num_warps": 1}),
    ]:
        # Only with several elements for each thread does alignment change the code.
        launches, _ = check_same(fake, kernel, Call(scale, (1,), args, {"BLOCK": 512} | kwargs))
        cubins.add(launches[0].cubin)
    assert len(cubins) == 8


def test_a_folder_launches_descriptors_on_its_own(fake, tmp_path):
    call = host_descriptors(fake)
    shift, source, target, column = call.args
    target.round_f32_to_tf32 = False
    from_function = nereid.TritonKernel(call.kernel)
    wanted, sizes = check_same(fake, from_function, call)
    folder = from_function.warmup(*call.args, grid=call.grid).kernel.key
    kernel = nereid.TritonKernel(shutil.copytree(folder, tmp_path / "shipped"))
    with_a_tensor = call._replace(args=(shift, source, target.base, column))
    assert launches_of(fake, kernel, with_a_tensor, sizes) == wanted

    target.block_shape = [1, 16, 128]
    with pytest.raises(nereid.InvalidArgument, match=r"blocks of \[1, 16, 128\]"):
        kernel[call.grid](*call.args)


def test_a_folder_checks_what_it_was_compiled_for(fake, tmp_path):
    x = fake.tensor(64)
    call = Call(scale, (1,), (x, x, 64, 2.0))
    wanted, sizes = check_same(fake, nereid.TritonKernel(scale), call)
    folder = nereid.TritonKernel(scale).warmup(*call.args, grid=(1,)).kernel.key
    assert os.path.dirname(folder) == os.environ["TRITON_CACHE_DIR"]
    kernel = nereid.TritonKernel(folder)
    assert launches_of(fake, kernel, call, sizes) == wanted
    for args, kwargs, cause in [
        ((x, x, 63, 2.0), {}, "multiple of 16"),
        ((fake.tensor(64, dtype="float64"), x, 64, 2.0), {}, "its tensor is f64"),
        ((fake.tensor(64, dtype="int32"), x, 64, 2.0), {}, "its tensor is i32"),
        (call.args, {"BLOCK": 128}, "fixes its constants"),
        (call.args, {"num_warps": 8}, "fixes its constants"),
    ]:
        with pytest.raises(nereid.InvalidArgument, match=cause):
            kernel[(1,)](*args, **kwargs)
    with pytest.raises(nereid.InvalidArgument, match="cannot be tuned"):
        nereid.TritonKernel(folder, key=["n"])
    with pytest.raises(nereid.Error, match="holds 0 cubins"):
        nereid.TritonKernel(tmp_path)


def test_a_tensor_may_have_any_number_of_axes_and_is_not_kept(fake):
    kernel = nereid.TritonKernel(scale)
    x = Tensor([2] * 6, "float32")
    check_same(fake, kernel, Call(scale, (1,), (x, x, 64)))
    remains = weakref.ref(x)
    del x
    gc.collect()
    assert remains() is None


def test_a_wrong_call_names_its_cause(fake):
    kernel, x = nereid.TritonKernel(scale), fake.tensor(64)
    with fake.watching() as launches:
        for error, cause, grid, args, kwargs in [
            (TypeError, "takes 5 arguments, not 6", (1,), (x, x, 64, 1.0, 64, 0), {}),
            (TypeError, "two values for n", (1,), (x, x, 64), {"n": 64}),
            (TypeError, "'n'", (1,), (x, x), {}),
            (KeyError, "BLOK", (1,), (x, x, 64), {"BLOK": 64}),
            (TypeError, "tuple of 1 to 3 ints", 1, (x, x, 64), {}),
            (nereid.InvalidArgument, "the grid is", (-1,), (x, x, 64), {}),
            (nereid.InvalidArgument, "n does not fit", (1,), (x, x, 2**64), {}),
            (ZeroDivisionError, "zero", lambda meta: (1 // 0,), (x, x, 64), {}),
        ]:
            with pytest.raises(error, match=cause):
                kernel[grid](*args, **kwargs)
        kernel[(0,)](x, x, 64)
    assert launches == []
