"""The device behind `device=`."""

import os

import torch

from mini_tabpfn.errors import UserError
from mini_tabpfn.training.config import PROCESS_NUMBER


def choose_device(name: str) -> torch.device:
    """Turn `auto`, `cpu`, `cuda` or `cuda:N` into a device, and refuse one that is not there.

    `auto` takes CUDA where there is one. Under torchrun, each rank takes a GPU of its own. The
    processes of a parallel sweep take the GPUs in turn.
    """
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda" and "LOCAL_RANK" in os.environ:
        name = f"cuda:{os.environ['LOCAL_RANK']}"
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())] if name != "cpu" else []
    if name == "cuda" and gpus and PROCESS_NUMBER in os.environ:
        name = gpus[int(os.environ[PROCESS_NUMBER]) % len(gpus)]
    choices = ["cpu", "cuda", *gpus] if gpus else ["cpu"]
    if name not in choices:
        raise UserError(f"device {name!r} is not available; choose from auto, {', '.join(choices)}")
    return torch.device(name)
