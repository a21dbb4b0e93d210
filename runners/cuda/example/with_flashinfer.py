"""FlashInfer's kernels for one sequence, as a build. It has not been run.

benchd ab attention.yaml build=builtin build=./with_flashinfer.py --set batch=1
"""

import flashinfer
import torch


def attention(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool, scale: float
) -> torch.Tensor:
    batch, _, queries, head_dim = q.shape
    if batch > 1 or q.dtype == torch.float32 or head_dim not in (64, 128, 256):
        raise NotImplementedError(
            "it needs batch 1, 16 bits and a head of 64, 128 or 256"
        )
    if queries == 1:
        out = flashinfer.single_decode_with_kv_cache(
            q[0, :, 0], k[0], v[0], kv_layout="HND", sm_scale=scale
        )
        return out[None, :, None]
    out = flashinfer.single_prefill_with_kv_cache(
        q[0].transpose(0, 1), k[0], v[0], causal=causal, kv_layout="HND", sm_scale=scale
    )
    return out.transpose(0, 1)[None]
