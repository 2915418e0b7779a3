"""Keeping float32 matrix products at full precision, whatever the program around us has chosen.

`torch.set_float32_matmul_precision("high")` rounds their inputs to 10 bits (TF32) on a GPU, and
"medium" to 7 bits on some CPUs too. A linear solve then gives nonsense, with no error.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import torch

_BACKENDS = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
_lock, _restore, _users = threading.Lock(), ExitStack(), 0


@contextmanager
def exact_float32() -> Iterator[None]:
    """Switch those shortcuts off. Threads share the setting, so the last to leave restores it."""
    global _users
    with _lock:
        _users += 1
        if any(backend.fp32_precision in ("tf32", "bf16") for backend in _BACKENDS):
            for backend in _BACKENDS:
                _restore.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
            with suppress(RuntimeError):  # torch has no overall value if the backends were set
                before = torch.get_float32_matmul_precision()
                _restore.callback(torch.set_float32_matmul_precision, before)
            torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if _users == 0:
                _restore.close()
