"""Has Triton compile kernels for Hopper, with no GPU, and prints them as JSON."""

import json
import sys
from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit
def product(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    columns: tl.constexpr,
    depth: tl.constexpr,
    b_by_rows: tl.constexpr,
) -> None:
    """Fills its tiles by ordinary stores."""
    m, n, k = tl.arange(0, 64), tl.arange(0, columns), tl.arange(0, depth)
    left = tl.load(a + m[:, None] * depth + k[None, :])
    if b_by_rows:
        right = tl.load(b + k[:, None] * columns + n[None, :])
    else:
        right = tl.trans(tl.load(b + n[:, None] * depth + k[None, :]))
    tl.store(c + m[:, None] * columns + n[None, :], tl.dot(left, right))


@triton.jit
def attention(
    q: tl.tensor_descriptor,
    k: tl.tensor_descriptor,
    v: tl.tensor_descriptor,
    out: tl.tensor,
    keys: tl.tensor,
    scale_log2: tl.tensor,
) -> None:
    """Fills its tiles by TMA, through tensor maps of three dimensions."""
    first, head = tl.program_id(0) * 128, tl.program_id(1)
    queries = q.load([head, first, 0]).reshape(128, 128)
    top = tl.full([128], -1e30, tl.float32)
    total = tl.zeros([128], tl.float32)
    sums = tl.zeros([128, 128], tl.float32)
    for key in tl.range(0, keys, 64):
        logits = tl.dot(queries, k.load([head, key, 0]).reshape(64, 128).T)
        logits *= scale_log2
        new_top = tl.maximum(top, tl.max(logits, 1))
        weights = tl.math.exp2(logits - new_top[:, None])
        fade = tl.math.exp2(top - new_top)
        total = total * fade + tl.sum(weights, 1)
        values = v.load([head, key, 0]).reshape(64, 128)
        sums = tl.dot(weights.to(q.dtype), values, sums * fade[:, None])
        top = new_top
    rows = head * tl.num_programs(0) * 128 + first + tl.arange(0, 128)
    at = out + rows[:, None] * 128 + tl.arange(0, 128)[None, :]
    tl.store(at, (sums / total[:, None]).to(q.dtype))


def compiled(
    function: triton.JITFunction, types: list[str], constants: list[int], warps: int
) -> dict[str, Any]:
    names = function.arg_names
    signature = dict(zip(names, types + ["constexpr"] * len(constants)))
    aligned = {(i,): [["tt.divisibility", 16]] for i, t in enumerate(types) if "*" in t}
    values = dict(zip(names[len(types) :], constants))
    kernel = triton.compile(
        ASTSource(function, signature, values, aligned),
        target=GPUTarget("cuda", 90, 32),
        options={"num_warps": warps, "num_stages": 2},
    )
    return {
        "ptx": kernel.asm["ptx"],
        "threads": 32 * kernel.metadata.num_warps,
        "shared": kernel.metadata.shared,
        "maps": kernel.metadata.tensordesc_meta,
    }


def main() -> None:
    made = {}
    for columns, depth in [(16, 16), (32, 32), (128, 64), (128, 128)]:
        for by_rows in (0, 1):
            made[f"product {columns} {depth} {by_rows}"] = compiled(
                product, ["*fp16", "*fp16", "*fp32"], [columns, depth, by_rows], 4
            )
    for element in ("fp16", "bf16"):
        maps = [f"tensordesc<{element}[1,{rows},128]>" for rows in (128, 64, 64)]
        made[f"attention {element}"] = compiled(
            attention, [*maps, f"*{element}", "i32", "fp32"], [], 8
        )
    json.dump(made, sys.stdout)


main()
