"""Drop-ins for FlashAttention's rotary embedding. Tables are [positions, rotary_dim / 2]."""

import torch
from torch import Tensor

from nereid._errors import InvalidArgument
from nereid._rope import Rotary, rope
from nereid.flash_attn._arguments import (
    locate_tokens,
    mapped_with,
    require_one_each,
    require_usable,
    split_qkv,
    unstack,
)


def apply_rotary_emb(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    interleaved: bool = False,
    inplace: bool = False,
    seqlen_offsets: int | Tensor = 0,
    cu_seqlens: Tensor | None = None,
    max_seqlen: int | None = None,
) -> Tensor:
    """Rotates [batch, seqlen, heads, head_dim] or, with `cu_seqlens`, [tokens, heads, head_dim].

    `seqlen_offsets` is the position of each sequence's first token. `max_seqlen` changes nothing.
    """
    require_usable(x=x, cos=cos, sin=sin, seqlen_offsets=seqlen_offsets, cu_seqlens=cu_seqlens)
    out = None
    if not inplace:
        kin = mapped_with(x, cos, sin, seqlen_offsets, cu_seqlens)
        out = torch.empty_like(x) if kin is x else kin.new_empty(x.shape)
    rotary = _rotary(x, cos, sin, interleaved, starts=seqlen_offsets, offsets=cu_seqlens)
    rope(x, None, rotary, q_out=out)
    return x if out is None else out


apply_rotary_emb_func = apply_rotary_emb


def apply_rotary_emb_qkv_(
    qkv: Tensor,
    cos: Tensor,
    sin: Tensor,
    cos_k: Tensor | None = None,
    sin_k: Tensor | None = None,
    interleaved: bool = False,
    seqlen_offsets: int | Tensor = 0,
    num_heads_q: int | None = None,
) -> Tensor:
    """Rotates q and k in place, in [batch, seqlen, 3, heads, head_dim].

    With `num_heads_q`, qkv may instead have the heads of q, k and v along one axis.
    """
    require_usable(
        qkv=qkv, cos=cos, sin=sin, cos_k=cos_k, sin_k=sin_k, seqlen_offsets=seqlen_offsets
    )
    q, k, _ = split_qkv(qkv, num_heads_q)
    _rotate_both(q, k, (cos, sin), (cos_k, sin_k), interleaved=interleaved, starts=seqlen_offsets)
    return qkv


def apply_rotary_emb_kv_(
    kv: Tensor,
    cos: Tensor,
    sin: Tensor,
    interleaved: bool = False,
    seqlen_offsets: int | Tensor = 0,
) -> Tensor:
    """Rotates k in place, in [batch, seqlen, 2, heads, head_dim]."""
    require_usable(kv=kv)
    k, _ = unstack("kv", kv, 2, 5)
    apply_rotary_emb(k, cos, sin, interleaved, inplace=True, seqlen_offsets=seqlen_offsets)
    return kv


def rotate_half(x: Tensor, interleaved: bool = False) -> Tensor:
    """Each pair (a, b) becomes (-b, a)."""
    axis, sizes = (-1, (-1, 2)) if interleaved else (-2, (2, -1))
    a, b = x.unflatten(-1, sizes).unbind(axis)
    return torch.stack([-b, a], axis).flatten(-2)


def apply_rotary_emb_torch(
    x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False
) -> Tensor:
    """In plain torch, for any device. The tables have a row for each token, and may be batched."""
    cos, sin = (torch.stack([each, each], -1 if interleaved else -2) for each in (cos, sin))
    cos, sin = cos.flatten(-2).unsqueeze(-2), sin.flatten(-2).unsqueeze(-2)
    pairs, rest = x.tensor_split([cos.shape[-1]], -1)
    return torch.cat([pairs * cos + rotate_half(pairs, interleaved) * sin, rest], -1)


class RotaryEmbedding(torch.nn.Module):
    """Keeps tables for the longest length so far. With `scale_base` it is XPos.

    Its private names are the original's too, since models read and override them.
    """

    inv_freq: Tensor
    scale: Tensor | None

    def __init__(
        self,
        dim: int,
        base: float = 10000.0,
        interleaved: bool = False,
        scale_base: float | None = None,
        device: torch.device | str | None = None,
    ) -> None:
        super().__init__()
        self.dim = dim
        self.base = float(base)
        self.interleaved = interleaved
        self.scale_base = scale_base
        decay = None if scale_base is None else (self._pair_fractions(device) + 0.4) / 1.4
        self.register_buffer("inv_freq", self._compute_inv_freq(device), persistent=False)
        self.register_buffer("scale", decay, persistent=False)
        self._seq_len_cached = 0
        self._cos_cached: Tensor | None = None
        self._sin_cached: Tensor | None = None
        self._cos_k_cached: Tensor | None = None
        self._sin_k_cached: Tensor | None = None

    def forward(
        self,
        qkv: Tensor,
        kv: Tensor | None = None,
        seqlen_offset: int | Tensor = 0,
        max_seqlen: int | None = None,
        num_heads_q: int | None = None,
    ) -> Tensor | tuple[Tensor, Tensor]:
        """Rotates in place, as `apply_rotary_emb_qkv_` does. With `kv`, `qkv` is q alone.

        The host cannot read a tensor of offsets, so then `max_seqlen` sizes the tables.
        """
        require_usable(qkv=qkv, kv=kv, seqlen_offset=seqlen_offset)
        if max_seqlen is None and not isinstance(seqlen_offset, Tensor):
            max_seqlen = seqlen_offset + max(qkv.shape[1], 0 if kv is None else kv.shape[1])
        if max_seqlen is None and self._cos_cached is not None and _is_traced(self._cos_cached):
            max_seqlen = self._seq_len_cached
        if max_seqlen is not None:
            self._update_cos_sin_cache(max_seqlen, device=qkv.device, dtype=qkv.dtype)
        if self._cos_cached is None or self._sin_cached is None:
            raise InvalidArgument("seqlen_offset is a tensor, so the first call needs max_seqlen")
        q, k = split_qkv(qkv, num_heads_q)[:2] if kv is None else (qkv, unstack("kv", kv, 2, 5)[0])
        tables = (self._cos_cached, self._sin_cached), (self._cos_k_cached, self._sin_k_cached)
        _rotate_both(q, k, *tables, interleaved=self.interleaved, starts=seqlen_offset)
        return qkv if kv is None else (qkv, kv)

    def _pair_fractions(self, device: torch.device | str | None) -> Tensor:
        return torch.arange(0, self.dim, 2, device=device, dtype=torch.float32) / self.dim

    def _compute_inv_freq(self, device: torch.device | str | None = None) -> Tensor:
        return torch.pow(self.base, self._pair_fractions(device)).reciprocal()

    def _update_cos_sin_cache(
        self, seqlen: int, device: torch.device | None = None, dtype: torch.dtype | None = None
    ) -> None:
        old = self._cos_cached
        if (
            old is not None
            and seqlen <= self._seq_len_cached
            and (old.device, old.dtype) == (device, dtype)
            and not _is_traced(old)
        ):
            return
        # Casting the model rounds its buffers, and far positions would magnify that.
        is_rounded = self.inv_freq.dtype != torch.float32
        frequencies = self._compute_inv_freq(device) if is_rounded else self.inv_freq.to(device)
        positions = torch.arange(seqlen, device=frequencies.device, dtype=torch.float32)[:, None]
        radians = positions * frequencies
        tables = torch.stack([radians.cos(), radians.sin()])
        if self.scale is not None and self.scale_base is not None:
            decay = self.scale.to(positions) ** ((positions - seqlen // 2) / self.scale_base)
            self._cos_k_cached, self._sin_k_cached = (tables / decay).to(dtype=dtype).unbind()
            tables = tables * decay
        self._cos_cached, self._sin_cached = tables.to(dtype=dtype).unbind()
        self._seq_len_cached = seqlen


def _is_traced(table: Tensor) -> bool:
    """An earlier trace may have left its own tensors in the module, and they have no values."""
    return not torch.compiler.is_dynamo_compiling() and (
        type(table) is not Tensor or torch._is_functional_tensor(table)
    )


def _rotate_both(
    q: Tensor,
    k: Tensor,
    tables: tuple[Tensor, Tensor],
    key_tables: tuple[Tensor | None, Tensor | None],
    *,
    interleaved: bool,
    starts: int | Tensor,
) -> None:
    rotary = _rotary(q, *tables, interleaved, starts)
    cos, sin = key_tables
    if cos is None and sin is None and q.shape[:2] == k.shape[:2]:
        rope(q, k, rotary)
        return
    cos, sin = tables[0] if cos is None else cos, tables[1] if sin is None else sin
    key_rotary = _rotary(k, cos, sin, interleaved, starts)
    rope(q, None, rotary)
    rope(k, None, key_rotary)


def _rotary(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    interleaved: bool,
    starts: int | Tensor,
    offsets: Tensor | None = None,
) -> Rotary:
    if x.ndim != (4 if offsets is None else 3) or cos.ndim != 2 or sin.shape != cos.shape:
        raise InvalidArgument(
            "x must have 4 axes, or 3 with cu_seqlens, and cos and sin the same 2, but they are "
            f"{list(x.shape)}, {list(cos.shape)} and {list(sin.shape)}"
        )
    if isinstance(starts, Tensor):
        batch = x.shape[0] if offsets is None else offsets.shape[0] - 1
        require_one_each("seqlen_offsets", starts, batch)
    positions = None
    if offsets is not None:
        sequence, index = locate_tokens(offsets, x.shape[0])
        start = starts[sequence] if isinstance(starts, Tensor) else starts
        positions = torch.where(index < 0, 0, start + index)
    elif isinstance(starts, Tensor):
        positions = starts[:, None] + torch.arange(x.shape[1], device=x.device)
    else:
        end = starts + x.shape[1]
        if starts < 0 or end > cos.shape[0]:
            raise InvalidArgument(f"cos has {cos.shape[0]} rows, not those from {starts} to {end}")
        cos, sin = cos[starts:end], sin[starts:end]
    if cos.dtype != x.dtype:
        cos, sin = cos.float(), sin.float()
    return Rotary(positions, cos=cos, sin=sin, interleaved=interleaved)
