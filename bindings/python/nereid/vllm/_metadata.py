"""What the layers of one group share: a plan, and the batch of each step."""

from dataclasses import dataclass
from typing import Any

import torch
from vllm.config import CUDAGraphMode, VllmConfig
from vllm.logger import init_logger
from vllm.v1.attention.backend import (
    AttentionCGSupport,
    AttentionMetadataBuilder,
    AttentionType,
    CommonAttentionMetadata,
)

import nereid
from nereid.vllm._refusals import refuse_any

# vLLM's handlers see only the loggers below its own.
logger = init_logger("vllm.nereid")

# A sequence shares a prefix only if its queries times the group size are no more than this.
MOST_SHARING_ROWS = 32


@dataclass
class NereidMetadata:
    """Its tensors are vLLM's own buffers, under vLLM's names, so a graph sees each new batch."""

    num_actual_tokens: int
    query_start_loc: torch.Tensor
    seq_lens: torch.Tensor
    block_table: torch.Tensor
    slot_mapping: torch.Tensor
    causal: bool
    max_queries: int
    plan: nereid.PagedPlan | None
    shares_prefixes: bool
    first_layer: object = None

    def find_shared_prefixes(self, layer: object) -> bool:
        """Says whether the layer is to read shared prefixes once.

        The first layer searches for all. The builder cannot, as a graph may replay without it.
        """
        if self.plan is None or not self.shares_prefixes:
            return False
        self.first_layer = self.first_layer or layer
        if layer is self.first_layer:
            nereid.find_shared_prefixes(
                self.plan, self.block_table, self.seq_lens, query_offsets=self.query_start_loc
            )
        return True


class NereidMetadataBuilder(AttentionMetadataBuilder):
    """vLLM makes these at start-up, once it knows the page size, and one for each micro-batch."""

    _cudagraph_support = AttentionCGSupport.ALWAYS
    supports_draft_decode_metadata_update = True

    def __init__(
        self,
        kv_cache_spec: Any,
        layer_names: list[str],
        vllm_config: VllmConfig,
        device: torch.device,
    ) -> None:
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)
        self.plan: nereid.PagedPlan | None = None
        self.fewest_sharing_sequences: float = torch.inf
        self.most_sharing_queries = 1

        modules = [vllm_config.compilation_config.static_forward_context[n] for n in layer_names]
        unlike = any(module.head_size_v != module.head_size for module in modules)
        refuse_any({"values of another head size than the keys": unlike})
        if layers := [module.impl for module in modules if not module.impl.is_encoder]:
            self._prepare(layers)

    def _prepare(self, layers: list[Any]) -> None:
        config, spec, first = self.vllm_config, self.kv_cache_spec, layers[0]
        is_cross = first.attn_type == AttentionType.ENCODER_DECODER
        causalities = [] if is_cross else [True]
        if (
            is_cross
            or getattr(spec, "non_causal", False)
            or any(layer.may_be_non_causal for layer in layers)
        ):
            causalities.append(False)
        shares = (
            config.cache_config.enable_prefix_caching
            and not first.batch_invariant
            and causalities == [True]
            and any(layer.sees_prefixes for layer in layers)
        )
        shapes = [
            layer.prepare_paged(
                config, page_size=spec.block_size, causal=causal, shared_prefixes=shares
            )
            for layer in layers
            for causal in causalities
        ]
        # A group's layers differ at most in their scoring, on which a plan does not depend.
        self.plan = nereid.PagedPlan(shapes[0])
        for layer in layers:
            layer.append_plan = self.plan
        if shares:
            # A graph must choose before it knows what is shared. A batch too small to fill the GPU
            # has little to save, and would lose the kernel for small batches.
            self.fewest_sharing_sequences = max(
                nereid.device().multiprocessors / first.num_kv_heads, 2
            )
            group = first.num_heads // first.num_kv_heads
            self.most_sharing_queries = max(MOST_SHARING_ROWS // group, 1)

    def build(
        self,
        common_prefix_len: int,
        common_attn_metadata: CommonAttentionMetadata,
        fast_build: bool = False,
    ) -> NereidMetadata:
        self._report_faults()
        batch = common_attn_metadata
        if isinstance(batch.causal, torch.Tensor):
            refuse_any({"batches that are partly causal": True})
        # Such a graph may be captured on decoding, and replayed on prefill.
        any_batch = self.vllm_config.compilation_config.cudagraph_mode == CUDAGraphMode.FULL
        return NereidMetadata(
            num_actual_tokens=batch.num_actual_tokens,
            query_start_loc=batch.query_start_loc,
            seq_lens=batch.seq_lens,
            block_table=batch.block_table_tensor,
            slot_mapping=batch.slot_mapping,
            causal=batch.causal,
            max_queries=0 if any_batch else int(batch.max_query_len),
            plan=self.plan,
            shares_prefixes=self._shares_prefixes(batch, any_batch),
        )

    def _shares_prefixes(self, batch: CommonAttentionMetadata, any_batch: bool) -> bool:
        if not batch.causal or batch.num_reqs < self.fewest_sharing_sequences:
            return False
        if any_batch or batch.max_query_len <= self.most_sharing_queries:
            return True
        # Prompts would save nothing, and lose the kernel that only prefills.
        is_short = batch.query_start_loc_cpu.diff() <= self.most_sharing_queries
        return int(is_short.sum()) >= self.fewest_sharing_sequences

    def update_draft_decode_metadata(self, metadata: NereidMetadata) -> None:
        """Nothing is derived from the lengths ahead of the kernels, so nothing goes stale."""

    def _report_faults(self) -> None:
        """A fault spoils only its own sequence, so it is no reason to stop the server."""
        try:
            if self.plan is not None:
                self.plan.check()
        except nereid.InvalidArgument as fault:
            logger.error("Nereid met a bad batch in an earlier step: %s", fault)
