#!/usr/bin/env python3
"""Checks and times PyTorch's scaled_dot_product_attention, or a user's function.

    benchd ab attention.yaml build=builtin build=torch

benchd carries this file. It starts it with "kernels child VERB [--function FILE]
PROBLEM...", and reads a line of JSON for each problem.
"""

from __future__ import annotations

import functools
import importlib.machinery
import importlib.util
import json
import math
import os
import sys
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

try:
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.nn.functional import scaled_dot_product_attention

    MISSING = ""
except (ImportError, OSError) as error:
    MISSING = f"python3 has no PyTorch 2.3 or later ({error})"

DEVICE = "cuda"
BACKENDS = {
    "math": "MATH",
    "mem_efficient": "EFFICIENT_ATTENTION",
    "flash": "FLASH_ATTENTION",
    "cudnn": "CUDNN_ATTENTION",
}
DTYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}

# These are attentionRule's, in runners/cuda/internal/child/sample.go.
WARM_UP_SECONDS = 0.1
LEAST_SAMPLES, MOST_SAMPLES, ENOUGH_SECONDS = 8, 200, 0.25
FIRST_SPIN_CYCLES, LONGEST_SPIN_CYCLES = 400_000, 100_000_000
CHECKED_ROWS = 64
# A user's function may rest on these, so their versions belong to its build.
LIBRARIES = ("triton", "flash_attn", "flash_attn_interface", "flashinfer")

Report = dict[str, Any]
Attend = Callable[[], "torch.Tensor"]


class SkippedError(Exception):
    """The build cannot run the problem as it was asked for."""


class WrongOutputError(Exception):
    """The output is not what float64 gives."""


@dataclass(frozen=True)
class Problem:
    attention: str
    precision: str
    batch: int
    heads: int
    kv_heads: int
    query_len: int
    kv_len: int
    head_dim: int
    causal: bool
    scale: float

    @staticmethod
    def parse(argument: str) -> Problem:
        given = dict(term.split("=", 1) for term in argument.split(","))
        problem = Problem(
            attention=given["attention"],
            precision=given["precision"],
            batch=int(given["batch"]),
            heads=int(given["heads"]),
            kv_heads=int(given["kv_heads"]),
            query_len=int(given["query_len"]),
            kv_len=int(given["kv_len"]),
            head_dim=int(given["head_dim"]),
            causal=given["causal"] == "on",
            scale=float(given.get("scale", int(given["head_dim"]) ** -0.5)),
        )
        if problem.attention == "paged" or given.get("ragged") == "on":
            raise SkippedError("a Python build has no paged or ragged attention")
        if problem.precision not in DTYPES:
            raise SkippedError(f"a Python build takes no {problem.precision}")
        if {given["block_q"], given["block_kv"]} - {"64", "auto"} or "stages" in given:
            raise SkippedError("a Python build chooses its own tiles")
        if problem.causal and problem.query_len > problem.kv_len:
            raise SkippedError("PyTorch gives no zeros for a query that sees no key")
        return problem

    def random(self, heads: int, length: int) -> torch.Tensor:
        dtype = getattr(torch, DTYPES[self.precision])
        shape = (self.batch, heads, length, self.head_dim)
        return torch.randn(shape, dtype=dtype, device=DEVICE)


@dataclass
class Inputs:
    q: torch.Tensor
    k: torch.Tensor
    v: torch.Tensor

    def renew(self) -> None:
        for tensor in (self.q, self.k, self.v):
            # Through .data, or a cache could tell by the tensor's version.
            tensor.data.normal_()

    def sums(self) -> torch.Tensor:
        tensors = (self.q, self.k, self.v)
        return torch.stack([t.sum(dtype=torch.float32) for t in tensors])


def mask_options(p: Problem, like: torch.Tensor, report: Report) -> dict[str, Any]:
    """Aligns the mask bottom-right. is_causal alone would be top-left."""
    if not p.causal or p.query_len == 1:
        return {}
    if p.query_len == p.kv_len:
        return {"is_causal": True}
    if p.attention in ("flash", "mem_efficient"):
        from torch.nn.attention.bias import causal_lower_right  # slow to import

        return {"attn_mask": causal_lower_right(p.query_len, p.kv_len)}
    # Given that mask, or one of booleans, PyTorch would build this in every call.
    hidden = like.new_full((p.query_len, p.kv_len), -math.inf)
    report["warnings"].append(
        "this backend of PyTorch has no bottom-right mask, so it reads a dense one, "
        "which was built before the timing"
    )
    return {"attn_mask": hidden.triu_(p.kv_len - p.query_len + 1)}


def sdpa_call(p: Problem, x: Inputs, report: Report) -> Attend:
    """Returns the call to time, after trying it once."""
    options = {"scale": p.scale, **mask_options(p, x.q, report)}

    def attend() -> torch.Tensor:
        return scaled_dot_product_attention(x.q, x.k, x.v, **options)

    if (group := p.heads // p.kv_heads) > 1:
        options["enable_gqa"] = True
        if not refusal(attend):
            return attend
        del options["enable_gqa"]
        x.k, x.v = x.k.repeat_interleave(group, 1), x.v.repeat_interleave(group, 1)
        report["warnings"].append(
            "this backend of PyTorch takes no grouped heads, "
            "so K and V were repeated for each head before the timing"
        )
    if reason := refusal(attend):
        raise SkippedError(f"PyTorch's {p.attention} cannot run it: {reason}")
    return attend


def refusal(attend: Attend) -> str:
    """Says why PyTorch has no kernel for a call. Any other fault is raised."""
    with warnings.catch_warnings(record=True) as reasons:
        warnings.simplefilter("always")
        try:
            attend()
        except (RuntimeError, TypeError) as error:
            signs = ("No available kernel", "No viable backend", "No execution plans")
            if not any(sign in str(error) for sign in (*signs, "enable_gqa")):
                raise
            told = [str(r.message).split(" (Triggered")[0] for r in reasons]
            causes = [t for t in told if "disabled" not in t and not t.endswith(":")]
            return [*causes, str(error)][0]
    return ""


@functools.cache
def load_function(path: str) -> Callable[..., torch.Tensor]:
    sys.path.insert(0, os.path.dirname(path))
    loader = importlib.machinery.SourceFileLoader("benchd_build", path)
    spec: Any = importlib.util.spec_from_loader(loader.name, loader)
    module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)
    # A .pyc is told from its source by size and whole seconds, so it may be stale.
    exec(compile(loader.get_data(path), path, "exec"), module.__dict__)
    function: Callable[..., torch.Tensor] | None = getattr(module, "attention", None)
    if not callable(function):
        raise TypeError(
            f"{os.path.basename(path)} has no function to time; "
            "define attention(q, k, v, causal, scale)"
        )
    return function


def function_call(p: Problem, x: Inputs, path: str) -> Attend:
    function = load_function(path)

    def attend() -> torch.Tensor:
        try:
            return function(x.q, x.k, x.v, p.causal, p.scale)
        except NotImplementedError as error:
            raise SkippedError(f"the function does not take it: {error}") from error

    return attend


def rows_to_check(p: Problem, out: torch.Tensor) -> list[int]:
    """Picks first where kernels go wrong: the tensor's ends, the edges of tiles, and
    the row with most zeros, as one has that was left out of a zeroed output."""
    heads = p.batch * p.heads
    edges = [q for q in (p.query_len - 1, 0, 1, 63, 64, 127, 128) if q < p.query_len]
    rows = {head * p.query_len + q for head in (0, heads - 1) for q in edges}
    rows.add(int(out.count_nonzero(-1).argmin()))
    while len(rows) < min(CHECKED_ROWS, heads * p.query_len):
        rows.add(int(torch.randint(heads * p.query_len, ())))
    return sorted(rows)


def reference(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, scale: float
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns a row in float64, and how far from it each element may be.

    The tolerance is that of kernels/reference.go, but the logits may be rounded
    to the inputs' precision, as they are by a plain softmax(q @ k.T) @ v.
    """
    limits = torch.finfo(q.dtype)
    # PyTorch multiplies FP32 as three TF32 products.
    roundoff = max(limits.eps / 2, 2**-19)
    terms, values = k.double() * q.double() * scale, v.double()
    logits = terms.sum(1)
    weights = logits.softmax(0)
    want = weights @ values
    logit_error = roundoff * (logits.abs() + terms.norm(dim=1))
    moved = ((logits.log_softmax(0) + logit_error).exp() - weights).clamp(max=1)
    rounded = weights * roundoff + weights.clamp(max=limits.tiny * limits.eps / 2)
    variance = rounded.square() @ values.square()
    variance += moved.square() @ (values - want).square()
    relative = 2 * roundoff + 2**-23 * len(logits) / 32
    return want, 8 * variance.sqrt() + relative * want.abs() + 1e-7


def compare(p: Problem, x: Inputs, out: torch.Tensor, report: Report) -> None:
    """Holds sampled rows against float64. The report keeps the worst of each figure."""
    if not bool(out.isfinite().all()):
        raise WrongOutputError("the output is not finite, or was not all written")
    rows = rows_to_check(p, out)
    worst = report.setdefault(
        "accuracy", {"rows": len(rows), "max_error": 0.0, "tolerance_used": 0.0}
    )
    for row in rows:
        sequence, rest = divmod(row, p.heads * p.query_len)
        head, query = divmod(rest, p.query_len)
        seen = p.kv_len - (p.query_len - 1 - query) if p.causal else p.kv_len
        at = (sequence, head // (p.heads // x.k.shape[1]), slice(seen))
        own = (sequence, head, query)
        want, tolerance = reference(x.q[own], x.k[at], x.v[at], p.scale)
        miss = (out[own].double() - want).abs()
        used = float((miss / tolerance).max())
        worst["max_error"] = max(worst["max_error"], float(miss.max()))
        worst["tolerance_used"] = max(worst["tolerance_used"], used)
        if not used <= 1:
            raise WrongOutputError(
                f"wrong output at sequence {sequence}, head {head}, query {query}: "
                f"it is {float(miss.max()):.3g} from float64"
            )


def check(p: Problem, x: Inputs, attend: Attend, report: Report) -> None:
    """Runs on new inputs at the old addresses, so that no remembered answer passes.

    The inputs are written behind a spin, and the output is copied at once. Work on
    another stream, which the events would not time, is then too early or too late.
    """
    spin(LONGEST_SPIN_CYCLES // 4)
    x.renew()
    sums = x.sums()
    torch.full_like(x.q, math.nan)  # the allocator's next block of this size
    torch.cuda.reset_peak_memory_stats()
    out: object = attend()
    report["peak_bytes"] = torch.cuda.max_memory_allocated()
    want = kind_of(x.q)
    if not isinstance(out, torch.Tensor) or kind_of(out) != want:
        raise WrongOutputError(f"it returns {kind_of(out)}; return, like q, {want}")
    copy = out.clone()
    if not torch.equal(sums, x.sums()):
        raise WrongOutputError("it changes q, k or v, which every sample has to share")
    compare(p, x, copy, report)


def kind_of(value: object) -> str:
    if isinstance(value, torch.Tensor):
        return f"a tensor {list(value.shape)} of {value.dtype} on {value.device}"
    return f"a {type(value).__name__}"


def spin(cycles: int) -> None:
    sleep: Any = torch.cuda._sleep
    sleep(cycles)


def timed(*steps: Callable[[], object]) -> tuple[list[float], bool]:
    """Returns the seconds on the GPU of each step but the first, and whether all
    were queued before that one ended."""
    event: Any = torch.cuda.Event
    ends = [event(enable_timing=True) for _ in steps]
    for step, end in zip(steps, ends):
        step()
        end.record()
    back_to_back = not ends[0].query()
    ends[-1].synchronize()
    return [a.elapsed_time(b) / 1e3 for a, b in zip(ends, ends[1:])], back_to_back


def sample(attend: Attend, report: Report) -> None:
    properties = torch.cuda.get_device_properties(0)
    l2_bytes = getattr(properties, "L2_cache_size", 128 << 20)
    flush = torch.ones(l2_bytes // 2, dtype=torch.float32, device=DEVICE)
    cycles = FIRST_SPIN_CYCLES

    def hold_and_flush() -> None:
        spin(cycles)
        flush.sum()  # reading leaves no dirty lines for the kernel to write back

    # The two spins differ by a known number of cycles, and so give the SM clock.
    steps = (hold_and_flush, attend, lambda: spin(0), lambda: spin(FIRST_SPIN_CYCLES))
    busy = 0.0
    while busy < WARM_UP_SECONDS:
        busy += max(timed(lambda: None, attend)[0][0], 1e-5)
    timed(*steps)  # loads their kernels

    samples: list[float] = []
    clocks: list[int | None] = []
    late = False
    while len(samples) < LEAST_SAMPLES or (
        len(samples) < MOST_SAMPLES and sum(samples) < ENOUGH_SECONDS
    ):
        (seconds, short, long), back_to_back = timed(*steps)
        if not back_to_back and cycles < LONGEST_SPIN_CYCLES:
            cycles *= 2
            continue
        late = late or not back_to_back
        samples.append(seconds)
        known = back_to_back and long > short
        clocks.append(
            round(FIRST_SPIN_CYCLES / (long - short) / 1e6) if known else None
        )
    if late:
        report["warnings"].append(
            "the GPU ran ahead of the host, so the times include the cost of launching"
        )
    report.update(seconds=samples, clocks_mhz=clocks)


def measure(verb: str, p: Problem, x: Inputs, attend: Attend, report: Report) -> None:
    attend()  # may compile, and search for its best tile
    check(p, x, attend, report)
    if verb != "time":
        return
    sample(attend, report)
    try:
        check(p, x, attend, report)
    except WrongOutputError as error:
        raise WrongOutputError(
            f"right at first, but not after it was timed: {error}"
        ) from error


def name_libraries(function: str, report: Report) -> str:
    """Returns why cuDNN cannot be used, if it cannot."""
    report["backends"] = f"torch {torch.__version__}"
    if function:
        report["backends"] = "a function on " + report["backends"]
        load_function(function)
        for name in LIBRARIES:
            if version := getattr(sys.modules.get(name), "__version__", ""):
                report["backends"] += f", {name} {version}"
        return ""
    cudnn: Any = torch.backends.cudnn
    try:
        report["backends"] += f", cuDNN {cudnn.version()}"
    except RuntimeError as error:  # LD_LIBRARY_PATH has another cuDNN than PyTorch's
        return str(error)
    return ""


def work(verb: str, function: str, argument: str, report: Report) -> None:
    if MISSING:
        raise SkippedError(MISSING)
    if not torch.cuda.is_available():
        raise SkippedError(f"PyTorch {torch.__version__} cannot use the GPU")
    report["gpu"] = {"name": torch.cuda.get_device_name(0)}
    cudnn_fault = name_libraries(function, report)
    if verb == "describe":
        return
    p = Problem.parse(argument)
    if p.attention == "cudnn" and cudnn_fault:
        raise SkippedError(cudnn_fault)
    if not function and p.attention not in BACKENDS:
        raise SkippedError(f"PyTorch has no {p.attention}")
    torch.manual_seed(0)
    try:
        k, v = p.random(p.kv_heads, p.kv_len), p.random(p.kv_heads, p.kv_len)
        x = Inputs(p.random(p.heads, p.query_len), k, v)
        del k, v
        with torch.no_grad():
            if function:
                measure(verb, p, x, function_call(p, x, function), report)
                return
            # With one backend enabled, PyTorch refuses rather than use another.
            with sdpa_kernel(getattr(SDPBackend, BACKENDS[p.attention])):
                measure(verb, p, x, sdpa_call(p, x, report), report)
    except torch.cuda.OutOfMemoryError as error:
        raise SkippedError("it does not fit in the GPU") from error


def explain(error: BaseException, function: str) -> str:
    """Gives an exception in a line, after the last place in the user's file."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == function]
    place = f"{os.path.basename(function)}:{lines[-1]}: " if lines else ""
    return f"{place}{type(error).__name__}: {' '.join(str(error).split())[:500]}"


def main(args: list[str]) -> int:
    verbs = ("describe", "check", "time")
    if len(args) < 3 or args[:2] != ["kernels", "child"] or args[2] not in verbs:
        print(__doc__, file=sys.stderr)
        return 2
    verb, function, problems = args[2], "", args[3:]
    if problems[:1] == ["--function"]:
        function, problems = os.path.abspath(problems[1]), problems[2:]
    for argument in problems or [""]:
        report: Report = {"status": "ok", "warnings": []}
        try:
            work(verb, function, argument, report)
        except SkippedError as error:
            report.update(status="skipped", reason=str(error), warnings=[])
        except WrongOutputError as error:
            report.update(status="invalid", reason=str(error))
        except (Exception, SystemExit) as error:  # noqa: BLE001
            traceback.print_exc()
            report.update(status="failed", reason=explain(error, function))
        print(json.dumps(report), file=sys.__stdout__, flush=True)
        if report["status"] == "failed":
            break  # a CUDA error sticks to the process
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
