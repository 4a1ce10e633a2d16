"""Causal attention over one long sequence that is split among processes.

Each process owns the queries, keys and values of one chunk of tokens. The keys and values travel
up the ranks, each hop overlapping the attention over the chunk before. A process merges what it
finds by log-sum-exp, so none ever holds more than three chunks.

    torchrun --standalone --nproc-per-node gpu split_sequence.py
    NEREID_INTERPRET=1 torchrun --standalone --nproc-per-node 2 split_sequence.py --tokens 100
"""

import argparse
import os

import torch
import torch.distributed as dist

import nereid


def attend(q: torch.Tensor, kv: torch.Tensor, causal: bool) -> tuple[torch.Tensor, torch.Tensor]:
    lse = q.new_empty((q.shape[0], q.shape[2], q.shape[1]), dtype=torch.float32)
    return nereid.flash_attention(q, kv[0], kv[1], lse=lse, causal=causal), lse


def split_attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    """Takes this rank's chunk, [batch, tokens, heads, dim]. All have the same length."""
    rank, last = dist.get_rank(), dist.get_world_size() - 1
    held = torch.stack([k, v])
    for hop in range(rank + 1):
        arriving = torch.empty_like(held)
        transfers = [dist.irecv(arriving, rank - 1)] if hop < rank else []
        if rank < last:
            transfers.append(dist.isend(held, rank + 1))

        # Only a rank's own chunk is masked: every other that it gets is wholly in its past.
        out, lse = attend(q, held, causal=hop == 0)
        if hop == 0:
            total, total_lse = out.float(), lse  # In float32, so that merging adds no rounding.
        else:
            nereid.merge([(total, total_lse), (out.float(), lse)], out=total, lse=total_lse)

        for transfer in filter(None, transfers):
            transfer.wait()
        held = arriving
    return total.to(q.dtype)


def main() -> None:
    parser = argparse.ArgumentParser(description="Splits one sequence, and checks the result.")
    parser.add_argument("--tokens", type=int, default=16384, help="of each process")
    tokens = parser.parse_args().tokens

    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    on_cpu = nereid.device().interpreted
    device, dtype = ("cpu", torch.float32) if on_cpu else ("cuda", torch.bfloat16)
    dist.init_process_group("gloo" if on_cpu else "nccl")
    begin, end = dist.get_rank() * tokens, (dist.get_rank() + 1) * tokens

    # Every process makes the whole sequence, but only to check its own part.
    torch.manual_seed(0)
    length = dist.get_world_size() * tokens
    q, k, v = (torch.randn(1, length, n, 64, device=device, dtype=dtype) for n in (8, 2, 2))
    out = split_attention(q[:, begin:end], k[:, begin:end], v[:, begin:end])

    whole = nereid.flash_attention(q[:, begin:end], k[:, :end], v[:, :end], causal=True)
    error = float((out - whole).norm() / whole.norm())
    print(f"tokens {begin} to {end}: relative error {error:.1e}", flush=True)
    dist.destroy_process_group()
    if not error < (1e-5 if on_cpu else 1e-2):
        raise SystemExit("the split result differs from the whole")


if __name__ == "__main__":
    main()
