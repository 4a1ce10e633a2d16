"""vLLM's attention layers by themselves, against float64: what no small model would reach."""

import contextlib
import itertools
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import vllm
from vllm.config import set_current_vllm_config
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.attention import Attention, ChunkedLocalAttention, CrossAttention
from vllm.utils.torch_utils import set_default_torch_dtype
from vllm.v1.attention.backend import CommonAttentionMetadata

import nereid
from engines import SMALL_ENGINE, nereids_calls, saved
from models import small_model
from nereid.vllm import _metadata
from support import DEVICE, DIM, KV_HEADS, Q_HEADS, assert_near, attention, integers, normal

PAGE, PAGES_EACH, SEQUENCES = 16, 8, 3


@pytest.fixture
def configured(tmp_path):
    """Gives a function that makes a config current, as vLLM does while it makes a model."""
    with contextlib.ExitStack() as stack:

        def configure(**options):
            options = SMALL_ENGINE | {"model": str(saved(small_model(), tmp_path))} | options
            config = vllm.EngineArgs(**options | {"dtype": "float16"}).create_engine_config()
            stack.enter_context(set_current_vllm_config(config))
            stack.enter_context(set_default_torch_dtype(torch.float16))
            stack.enter_context(torch.inference_mode())
            return config

        yield configure


class Layer:
    """One of vLLM's, with what its model runner would give it: a cache, a builder and batches."""

    def __init__(self, config, kind=Attention, prefix="layers.0", **options):
        self.config, self.name = config, prefix
        options |= {"num_kv_heads": KV_HEADS, "cache_config": config.cache_config, "prefix": prefix}
        self.module = kind(Q_HEADS, DIM, DIM**-0.5, **options).to(DEVICE)
        pages = SEQUENCES * PAGES_EACH
        dtype = self.module.kv_cache_torch_dtype
        pool = torch.zeros(pages, PAGE, KV_HEADS, 2 * DIM, dtype=dtype, device=DEVICE)
        # A page may hold anything beyond its sequence, such as a Mamba state. These bits are NaN.
        pool.view(torch.uint8).fill_(255)
        self.module.kv_cache = pool.transpose(1, 2)
        self.table = integers(torch.randperm(pages)).view(SEQUENCES, PAGES_EACH)
        self.builder = self.module.attn_backend.get_builder_cls()(
            SimpleNamespace(block_size=PAGE), [prefix], config, torch.device(DEVICE)
        )
        self.prepared = nereid.kernels()

    def run(self, tokens, spans, **fields):
        """Gives the outputs of each sequence's (begin, end), in a batch with a padded row."""
        counts = [end - begin for begin, end in spans]
        offsets = torch.tensor([0, *itertools.accumulate(counts)], dtype=torch.int32)
        lengths = torch.tensor([end for _, end in spans], dtype=torch.int32)
        slots = (self.table[..., None] * PAGE + integers(range(PAGE))).flatten(1).long()
        q, k, v, slots = (
            torch.cat(
                [*(row[slice(*span)] for row, span in zip(each, spans, strict=False)), each[0, :1]]
            )
            for each in (*tokens, slots)
        )
        slots[-1] = -1
        k, v = fields.pop("keys_and_values", (k, v))
        batch = CommonAttentionMetadata(
            query_start_loc=offsets.to(DEVICE),
            query_start_loc_cpu=offsets,
            seq_lens=lengths.to(DEVICE),
            seq_lens_cpu_upper_bound=lengths,
            num_reqs=len(spans),
            num_actual_tokens=sum(counts),
            max_query_len=max(counts),
            max_seq_len=int(lengths.max()),
            block_table_tensor=self.table[: len(spans)],
            slot_mapping=slots[:-1],
            **fields,
        )
        metadata = {self.name: self.builder.build(0, batch)}
        with set_forward_context(metadata, self.config, slot_mapping={self.name: slots}):
            out = self.module(q.flatten(1), k, v)
        assert nereid.kernels() == self.prepared
        return out[:-1].view(-1, Q_HEADS, DIM).split(counts)

    def assert_serves(self, tokens, exact):
        """Prefill, and then decoding, drafts and a chunk in one batch."""
        for spans in ([(0, 50), (0, 7), (0, 33)], [(50, 51), (7, 11), (33, 100)]):
            for out, whole, span in zip(self.run(tokens, spans), exact, spans, strict=True):
                assert_near(out, whole[slice(*span)])


def new_tokens():
    return [normal(SEQUENCES, 100, heads, DIM) for heads in (Q_HEADS, KV_HEADS, KV_HEADS)]


def test_sinks_that_are_loaded_after_the_layer_is_made(configured):
    sinks = torch.nn.Parameter(torch.zeros(Q_HEADS, device=DEVICE), requires_grad=False)
    layer = Layer(configured(), sinks=sinks, per_layer_sliding_window=20)
    sinks.copy_(2 + normal(Q_HEADS))
    tokens = new_tokens()
    out, lse = attention(*tokens, causal=True, window=(19, -1))
    layer.assert_serves(tokens, out * torch.sigmoid(lse.mT - sinks)[..., None])


@pytest.mark.parametrize("k_scale, v_scale", [(0.5, 0.125), ([0.25, 2], [4, 0.5])])
def test_an_fp8_cache_takes_the_layers_scales(configured, k_scale, v_scale):
    layer = Layer(configured(kv_cache_dtype="fp8"))
    scales = [torch.tensor(each, dtype=torch.float32, device=DEVICE) for each in (k_scale, v_scale)]
    layer.module._k_scale, layer.module._v_scale = scales
    q, k, v = new_tokens()
    stored = [
        (each / scale[..., None]).to(torch.float8_e4m3fn).double() * scale[..., None]
        for each, scale in zip((k, v), scales, strict=True)
    ]
    layer.assert_serves((q, k, v), attention(q, *stored, causal=True)[0])


def test_chunked_local_attention(configured):
    layer = Layer(configured(), ChunkedLocalAttention, attention_chunk_size=32)
    tokens = new_tokens()
    chunks = zip(*(each.split(32, 1) for each in tokens), strict=True)
    layer.assert_serves(tokens, torch.cat([attention(*each, causal=True)[0] for each in chunks], 1))


def test_a_layer_that_shares_a_cache_leaves_it_alone(configured):
    config = configured()
    owner = Layer(config)
    sharer = Layer(config, prefix="layers.1", kv_sharing_target_layer_name=owner.name)
    sharer.module.kv_cache, sharer.table = owner.module.kv_cache, owner.table
    q, k, v = new_tokens()
    owner.run((q, k, v), SEQUENCES * [(0, 100)])
    sharer.assert_serves((-q, 0 * k, 0 * v), attention(-q, k, v, causal=True)[0])


@pytest.mark.slow
def test_a_drafter_writes_its_context_and_attends_both_ways(configured):
    layer = Layer(configured(attention_config={"use_non_causal": True}), per_layer_sliding_window=3)
    q, k, v = (each[:1, :20] for each in new_tokens())
    slots = (layer.table[0, 0] * PAGE + integers(range(PAGE))).long()
    layer.module.impl.do_kv_cache_update(layer.module, k[0], v[0], layer.module.kv_cache, slots)
    (out,) = layer.run((q, k, v), [(PAGE, 20)], causal=False)
    assert_near(out, attention(q, k, v, window=(2, 2))[0][0, PAGE:])


@pytest.mark.slow
def test_cross_attention_writes_the_encoders_tokens_once(configured):
    layer = Layer(configured(), CrossAttention)
    q, k, v = new_tokens()
    lengths = integers([70, 9])
    encoder = {"encoder_seq_lens": lengths, "encoder_seq_lens_cpu": lengths.cpu().numpy()}
    packed = [torch.cat([each[0, :70], each[1, :9]]) for each in (k, v)]
    for span, given in (((0, 12), packed), ((12, 13), (None, None))):
        outs = layer.run((q, k, v), 2 * [span], keys_and_values=given, **encoder)
        for row, (out, keys) in enumerate(zip(outs, lengths, strict=True)):
            assert_near(out, attention(q[row, slice(*span)], k[row, :keys], v[row, :keys])[0])


def test_batch_invariant_mode_gives_the_same_bits(configured, monkeypatch):
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    layer = Layer(configured())
    tokens = new_tokens()
    with nereids_calls() as calls:
        (whole,) = layer.run(tokens, [(0, 100)])
        first = layer.run(tokens, [(0, 99), (0, 5), (0, 40)])[0]
        last = layer.run(tokens, [(99, 100), (5, 6), (40, 41)])[0]
    assert torch.equal(torch.cat([first, last]), whole)
    assert [keywords["batch_invariant"] for _, keywords in calls] == 3 * [True]


@pytest.mark.parametrize(
    "engine, window, queries, shares",
    [
        pytest.param({}, None, [1, 4, 1], True, id="decoding and drafts"),
        pytest.param({}, None, [1, 1], False, id="a small batch"),
        pytest.param({}, None, [40, 17, 1], False, id="prompts"),
        pytest.param({}, 20, [1, 1, 1], False, id="a window"),
        pytest.param({"enable_prefix_caching": False}, None, [1, 1, 1], False, id="no caching"),
    ],
)
def test_prefixes_are_searched_for_only_where_that_can_pay(
    configured, engine, window, queries, shares
):
    chip = SimpleNamespace(multiprocessors=SEQUENCES * KV_HEADS)
    with mock.patch.object(nereid, "device", return_value=chip):
        layer = Layer(configured(**engine), per_layer_sliding_window=window)
    with nereids_calls() as calls:
        layer.run(new_tokens(), [(0, count) for count in queries])
    assert [name for name, _ in calls] == shares * ["find_shared_prefixes"] + ["attention_step"]
    assert calls[-1][1]["shared_prefixes"] == shares


def test_a_fault_is_logged_at_the_next_step(configured):
    layer = Layer(configured())
    tokens = new_tokens()
    layer.table[0, 0] = 1000
    good = layer.run(tokens, [(0, 5), (0, 5)])[1].cpu()
    assert good.isfinite().all()
    with mock.patch.object(_metadata, "logger") as logger:
        layer.run(tokens, [(0, 5)])
    assert "page id was outside the pool" in str(logger.error.call_args)


@pytest.mark.parametrize(
    "options, name",
    [
        ({"dual_chunk_attention_config": {}}, "the layer argument dual_chunk_attention_config"),
        ({"head_size_v": 32}, "values of another head size"),
        ({"use_alibi_sqrt": True}, "use_alibi_sqrt"),
    ],
)
def test_a_layer_is_refused_by_name(configured, options, name):
    with pytest.raises((nereid.Unsupported, ValueError), match=name):
        Layer(configured(), **options)


@pytest.mark.parametrize(
    "dtype, size, name",
    [(torch.float16, 520, "head_size not supported"), (torch.float32, 264, "264 in float32")],
)
def test_a_wide_head_is_refused_by_name(configured, dtype, size, name):
    configured()
    refusal = pytest.raises((nereid.Unsupported, ValueError), match=name)
    with set_default_torch_dtype(dtype), refusal:
        Attention(Q_HEADS, size, 1.0, prefix="layers.0")


@pytest.mark.parametrize(
    "trait, name", [("is_diffusion", "diffusion"), ("is_mm_prefix_lm", "multimodal token")]
)
def test_a_partly_causal_model_is_refused_by_name(configured, trait, name):
    config = configured()
    with (
        mock.patch.object(type(config.model_config), trait, property(lambda _: True)),
        pytest.raises((nereid.Unsupported, ValueError), match=name),
    ):
        Layer(config)


@pytest.mark.parametrize("phase, name", [("decode", "decode context|DCP"), ("prefill", "PCP")])
def test_context_parallelism_is_refused_by_name(configured, phase, name):
    config = configured()
    setattr(config.parallel_config, f"{phase}_context_parallel_size", 2)
    with pytest.raises((nereid.Unsupported, ValueError), match=name):
        Layer(config)
