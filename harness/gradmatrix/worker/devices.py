"""How to find a device, wait for it, seed it and turn TF32 off, and which dtypes it has.

Every accelerator has a module of its own name, such as `torch.mps`, with the same few functions.
That is also so for a device that a plug-in adds, which therefore needs no entry in the table.
"""

from __future__ import annotations

from contextlib import suppress
from functools import lru_cache
from typing import Any, Iterator

import torch

from gradmatrix.worker.accelerators import ACCELERATORS, title


class DeviceError(Exception):
    """This build of torch cannot use the device."""


def _module(device: str) -> Any:
    return None if device == "cpu" else getattr(torch, device, None)


def _ask(device: str, function: str, *args: Any) -> Any:
    """None where the device has no such function."""
    found = getattr(_module(device), function, None)
    return found and found(*args)


def can_drive(architectures: list[str], capability: tuple[int, int]) -> bool:
    """Whether a build's kernels load on a GPU: same major, or PTX for an older one."""
    for architecture in architectures:
        kind, _, number = architecture.partition("_")
        if kind not in ("sm", "compute"):
            return True
        built = divmod(int(number.rstrip("af")), 10)
        if built <= capability and (kind == "compute" or built[0] == capability[0]):
            return True
    return not architectures


def cuda_architectures() -> list[str]:
    if hasattr(torch.cuda, "get_arch_list"):
        return torch.cuda.get_arch_list()
    # 1.4 and 1.5 do not say, but a CUDA before 11 ends with Turing. Their PTX does not count:
    # compiling it for a newer GPU takes minutes, in every process.
    old = int((torch.version.cuda or "11").partition(".")[0]) < 11
    return ["sm_37", "sm_50", "sm_60", "sm_70", "sm_75"] if old else []


def _require_cuda() -> None:
    if not torch.cuda.is_available():
        if not (torch.version.cuda or getattr(torch.version, "hip", None)):
            raise DeviceError(f"torch {torch.__version__} is a build without CUDA")
        raise DeviceError(f"this CUDA {torch.version.cuda} build finds no GPU that it can use")
    architectures = cuda_architectures()
    major, minor = torch.cuda.get_device_capability()
    if not can_drive(architectures, (major, minor)):
        raise DeviceError(
            f"this build has kernels for {' '.join(architectures)}, "
            f"and {torch.cuda.get_device_name()} is sm_{major}{minor}"
        )


def start(device: str) -> None:
    """Start its driver, which takes seconds and hundreds of megabytes. Raises DeviceError."""
    try:
        if device == "cuda":
            _require_cuda()
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).partition("\n")[0]
        raise DeviceError(f"this torch cannot use the device {device}: {reason:.300}") from error


def kinds() -> list[str]:
    """The accelerators that this torch knows by name, whether the machine has them or not."""
    added = getattr(torch._C, "_get_privateuse1_backend_name", lambda: "")()
    return [each for each in (*ACCELERATORS, added) if _module(each) is not None]


def started() -> Iterator[str]:
    """The accelerators that this process has begun to use. Asking starts none."""
    for device in kinds():
        # MPS has no driver to start, and so no `is_initialized`.
        if torch.backends.mps.is_available() if device == "mps" else _ask(device, "is_initialized"):
            yield device


def name(device: str) -> str | None:
    """Such as `NVIDIA H100`. The CPU has none."""
    return None if device == "cpu" else _ask(device, "get_device_name") or title(device)


def wait(device: str) -> None:
    """A kernel's failure surfaces only once the device has caught up."""
    _ask(device, "synchronize")


def seed(device: str, number: int) -> None:
    """Seed the CPU and this device. `torch.manual_seed` would take milliseconds."""
    torch.default_generator.manual_seed(number)
    every = hasattr(_module(device), "manual_seed_all")
    _ask(device, "manual_seed_all" if every else "manual_seed", number)


def generators() -> dict[tuple[str, int], Any]:
    """The default generator of the CPU and of each started accelerator, by kind and index."""
    found = {("cpu", 0): torch.default_generator}
    for device in started():
        only = _ask(device, "_get_default_mps_generator")
        listed = [only] if only else getattr(_module(device), "default_generators", ())
        found.update({(device, index): each for index, each in enumerate(listed)})
    return found


def graph_classes() -> set[Any]:
    """The classes that capture a device's work to replay it, such as `torch.cuda.CUDAGraph`."""
    modules = filter(None, map(_module, (*kinds(), "accelerator")))
    members = (each for module in modules for each in list(vars(module).values()))
    return {each for each in members if isinstance(each, type) and "capture_begin" in vars(each)}


@lru_cache(maxsize=None)
def has_float64(device: str) -> bool:
    """MPS has none, and some of Intel's GPUs have none. So the device itself is asked."""
    with suppress(TypeError, RuntimeError):
        return bool((torch.ones(1, dtype=torch.float64).to(device) + 2.0**-40).item() > 1)
    return False


def turn_off_tf32() -> list[tuple[Any, str, Any]]:
    """TF32 keeps 10 bits of a float32's 23, so every convolution would look wrong.

    It returns each switch that it changed, with its earlier value. This starts no driver.
    """
    cuda, cudnn, mkldnn = (getattr(torch.backends, n, None) for n in ("cuda", "cudnn", "mkldnn"))
    of_xpu = [mkldnn] * getattr(torch._C, "_has_xpu", False)
    changed: list[tuple[Any, str, Any]] = []
    switches: list[tuple[Any, str, Any]]
    for owner in (getattr(cuda, "matmul", None), cudnn, *of_xpu):
        try:
            switches = [(owner, "allow_tf32", False)] * bool(getattr(owner, "allow_tf32", False))
        except RuntimeError:  # The script has used `fp32_precision`, and torch refuses a mix.
            parts = (getattr(owner, part, owner) for part in ("conv", "rnn"))
            switches = [(each, "fp32_precision", "ieee") for each in dict.fromkeys(parts)]
        for each, switch, off in switches:
            changed.append((each, switch, getattr(each, switch)))
            setattr(each, switch, off)
    return changed
