"""Knowing each parameter by the name it has in the leading run, and giving it that run's values."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Iterable

import numpy as np
import torch

from gradmatrix.worker.compare.layout import Settings, append
from gradmatrix.worker.observe import names, steps


@dataclass(frozen=True)
class Known:
    """A parameter of this run, with the unique name that it was given."""

    name: str
    slot: int | None
    """The parameter's number in the leading run. None if that run has no such tensor."""
    tensor: torch.Tensor

    @property
    def key(self) -> str:
        """The same in both runs."""
        return self.name if self.slot is None else str(self.slot)


def has_values(tensor: torch.Tensor) -> bool:
    return "Uninitialized" not in type(tensor).__name__ and tensor.device.type != "meta"


class Weights:
    """Matches parameters with those of the leading run, and saves or loads their values."""

    def __init__(self, settings: Settings) -> None:
        self.known: dict[int, Known] = {}
        self._names: dict[int, tuple[str, Any]] = {}
        self._taken: set[str] = set()
        self.use(settings)

    def use(self, settings: Settings) -> None:
        self.settings = settings
        self._slots = Path(settings.lead or settings.out, "slots.jsonl")
        self._free: dict[int, list[Any]] = {}
        if settings.lead and self._slots.exists():
            slots = enumerate(map(json.loads, self._slots.read_text().splitlines()))
            taken = {known.slot for known in self.known.values()}
            self._free = {slot: entry for slot, entry in slots if slot not in taken}

    def _learn_names(self) -> dict[int, str]:
        found = names.names()
        modules = steps.instances(torch.nn.Module)
        held = [t for m in modules for t in vars(m).get("_parameters", {}).values()]
        # Each is kept alive, so that no other object comes to have its id.
        self._names = {id(it): (found[id(it)], it) for it in modules + held if id(it) in found}
        return found

    def name_of(self, module: Any) -> str:
        return self._names.get(id(module), (type(module).__name__,))[0]

    def _slot(self, name: str, shape: list[int]) -> int | None:
        if not self.settings.lead:
            append(self._slots, [name, shape])
            return len(self.known)
        alike = [slot for slot, (_, theirs) in self._free.items() if theirs == shape]
        exact = [slot for slot in alike if self._free[slot][0] == name]
        if not exact:
            # A variable was renamed, or the model was wrapped: go by shape and order.
            ours = {name for name, _ in self._names.values()}
            alike = [slot for slot in alike if self._free[slot][0] not in ours]
        slot = next(iter(exact or alike), None)
        if slot is not None:
            del self._free[slot]
        return slot

    def meet(self, tensors: Iterable[Any], fallback: str) -> list[Known]:
        """Name the tensors that are not yet known, and return only those."""
        unknown = {id(t): t for t in tensors if id(t) not in self.known}
        new = list(filter(has_values, unknown.values()))
        found = {key: name for key, (name, _) in self._names.items()}
        if any(id(tensor) not in found for tensor in new):
            found = self._learn_names()
        for n, tensor in enumerate(new):
            name = stem = found.get(id(tensor), f"{fallback}[{n}]")
            copies = 1
            while name in self._taken:
                copies += 1
                name = f"{stem} #{copies}"
            self._taken.add(name)
            self.known[id(tensor)] = Known(name, self._slot(name, list(tensor.shape)), tensor)
        return [self.known[id(tensor)] for tensor in new]

    def share(self, known: Known, step: int) -> None:
        """Record its values after `step` steps or, in a run that follows, take the recorded."""
        data = known.tensor.data
        if known.slot is None or data.layout != torch.strided:
            return
        path = Path(self.settings.lead or self.settings.out, f"weights-{known.slot}-{step}.npy")
        if not self.settings.lead:
            narrow = data.is_floating_point() and data.element_size() < 4
            np.save(path, (data.to(torch.float32) if narrow else data).cpu().numpy())
        elif path.exists():
            values = np.load(path)
            if self.settings.jitter and data.is_floating_point():
                noise = np.random.RandomState([known.slot, step]).uniform(-1, 1, values.shape)
                # A round number was put there on purpose, perhaps exactly on a bound.
                exact = np.abs(values - values.round(4)) <= 1e-7 * np.abs(values)
                values = np.where(exact, values, values * (1 + self.settings.jitter * noise))
            # Through `.data`, so that the version counter sees nothing that the script did not do.
            data.copy_(torch.from_numpy(values.reshape(-1)).view(data.shape).to(data.dtype))
