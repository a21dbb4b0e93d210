"""FlashAttention-2 from the package flash-attn, as a build. It has not been run.

benchd ab attention.yaml build=builtin build=./with_flash_attn.py --set attention=flash
"""

import torch
from flash_attn import flash_attn_func


def attention(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool, scale: float
) -> torch.Tensor:
    if q.dtype == torch.float32:
        raise NotImplementedError("flash-attn has no fp32")
    # It wants tokens before heads, and takes any strides. Its mask is bottom-right.
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    return flash_attn_func(q, k, v, softmax_scale=scale, causal=causal).transpose(1, 2)
