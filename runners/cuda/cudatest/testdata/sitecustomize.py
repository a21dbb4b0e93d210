"""On PYTHONPATH, this gives PyTorch for the CPU a stand-in for a GPU.

Tensors and their arithmetic are real. The clock is made up: each operation takes
10 ms, so that a sample's time counts those inside it.
"""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

MHZ, OPERATION_MS = 1410, 10.0
now_ms = 0.0


class OnTheCPU(TorchFunctionMode):
    def __torch_function__(
        self,
        function: Callable[..., object],
        types: object,
        args: tuple[object, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> object:
        global now_ms
        kwargs = dict(kwargs or {})
        if kwargs.get("device") == "cuda":
            kwargs["device"] = "cpu"
        result = function(*args, **kwargs)
        if isinstance(result, torch.Tensor):
            now_ms += OPERATION_MS
        return result


class Event:
    def __init__(self, enable_timing: bool) -> None:
        self.at_ms = 0.0

    def record(self) -> None:
        self.at_ms = now_ms

    def query(self) -> bool:
        return False

    def synchronize(self) -> None:
        pass

    def elapsed_time(self, end: Event) -> float:
        return end.at_ms - self.at_ms


def sleep(cycles: int) -> None:
    global now_ms
    now_ms += 0.003 + cycles / MHZ / 1e3


vars(torch.cuda).update(
    is_available=lambda: True,
    get_device_name=lambda _: "NVIDIA Stand-in",
    get_device_properties=lambda _: SimpleNamespace(L2_cache_size=4096),
    reset_peak_memory_stats=lambda: None,
    max_memory_allocated=lambda: 0,
    Event=Event,
    _sleep=sleep,
)
OnTheCPU().__enter__()
