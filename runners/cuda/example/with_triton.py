"""An online softmax in Triton, as a build. It has run only in Triton's interpreter.

benchd ab attention.yaml build=builtin build=./with_triton.py --set attention=flash
"""

import torch
import triton
import triton.language as tl

BLOCK = 64


@triton.jit
def forward(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    out: tl.tensor,
    group: int,
    query_len: int,
    kv_len: int,
    scale: float,
    causal: tl.constexpr,
    head_dim: tl.constexpr,
    block: tl.constexpr,
) -> None:
    first, head = tl.program_id(1) * block, tl.program_id(0).to(tl.int64)
    rows, columns = (
        first + tl.arange(0, block)[:, None],
        tl.arange(0, head_dim)[None, :],
    )
    own = (head * query_len + rows) * head_dim + columns
    queries = tl.load(q + own, rows < query_len, 0)
    end = kv_len
    if causal:
        end = tl.minimum(kv_len, first + block + kv_len - query_len)
    top = tl.full([block, 1], -1e30, tl.float32)
    total = tl.zeros([block, 1], tl.float32)
    sums = tl.zeros([block, head_dim], tl.float32)
    for start in range(0, end, block):
        keys = start + tl.arange(0, block)
        at = (head // group * kv_len + keys[:, None]) * head_dim + columns
        tile = tl.load(k + at, keys[:, None] < kv_len, 0)
        logits = tl.dot(queries, tl.trans(tile)) * scale
        seen = keys[None, :] < kv_len
        if causal:
            seen = seen & (keys[None, :] <= rows + kv_len - query_len)
        logits = tl.where(seen, logits, float("-inf"))
        new_top = tl.maximum(top, tl.max(logits, 1, keep_dims=True))
        weights, fade = tl.exp(logits - new_top), tl.exp(top - new_top)
        total = total * fade + tl.sum(weights, 1, keep_dims=True)
        tile = tl.load(v + at, keys[:, None] < kv_len, 0)
        sums = tl.dot(weights.to(tile.dtype), tile, sums * fade)
        top = new_top
    tl.store(out + own, (sums / total).to(queries.dtype), rows < query_len)


def attention(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool, scale: float
) -> torch.Tensor:
    batch, heads, query_len, head_dim = q.shape
    if q.dtype == torch.float32 or head_dim not in (16, 32, 64, 128):
        raise NotImplementedError("it needs 16 bits, and a head of 16, 32, 64 or 128")
    out, group, kv_len = torch.empty_like(q), heads // k.shape[1], k.shape[2]
    launch = forward[batch * heads, triton.cdiv(query_len, BLOCK)]
    launch(q, k, v, out, group, query_len, kv_len, scale, causal, head_dim, BLOCK)
    return out
