"""Where each parameter, module and optimizer was made, and where a tensor was put on a module."""

from __future__ import annotations

import functools
import inspect
import itertools
import sys
from typing import Any, NamedTuple

import torch

from gradmatrix.worker.diagnose import sites
from gradmatrix.worker.diagnose.sites import Site
from gradmatrix.worker.observe import tags
from gradmatrix.worker.observe.patches import Patches
from gradmatrix.worker.observe.tags import Tags


class Birth(NamedTuple):
    """Where and when something was made, and whether it is a copy."""

    site: Site
    order: int
    copied: bool


class Births:
    """Notes each parameter, module and optimizer as it is made."""

    def __init__(self) -> None:
        # By id alone: whatever next has that id is born too, and takes its place.
        self._found: dict[int, Birth] = {}
        self._latest: dict[type, Site] = {}
        """Where each class was last instantiated, for layers that were copied and have no site."""
        self._order = itertools.count()
        self.kept: Tags[Site] = Tags()
        self.loaded: set[int] = set()
        """The storages of the leaves into which values were copied, as from a checkpoint."""

    def of(self, made: Any) -> Birth | None:
        """None if it was made before the watch began."""
        return self._found.get(id(made))

    def site(self, made: Any) -> Site | None:
        birth = self.of(made)
        return birth.site if birth and birth.site.lines else None

    def _born(self, made: Any) -> None:
        copied = sys._getframe(2).f_code.co_name in ("__deepcopy__", "_rebuild_parameter")
        birth = self._found[id(made)] = Birth(sites.capture(""), next(self._order), copied)
        self._latest[type(made)] = birth.site

    def patches(self) -> Patches:
        module, parameter = torch.nn.Module, torch.nn.Parameter
        new, assign = parameter.__new__, module.__setattr__

        def __new__(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
            made = new(cls, *args, **kwargs)
            self._born(made)
            return made

        def noted(original: Any) -> Any:
            @functools.wraps(original)
            def __init__(made: Any, /, *args: Any, **kwargs: Any) -> None:
                self._born(made)
                original(made, *args, **kwargs)

            return __init__

        def __setattr__(owner: Any, name: str, value: Any) -> None:
            assign(owner, name, value)
            if type(value) is torch.Tensor and value.requires_grad:
                self.kept.set(value, sites.capture(""))

        def swap_tensors(*pair: Any) -> None:
            for each in pair:
                tags.forget(each)
            swap(*pair)

        swap: Any = inspect.getattr_static(torch.utils, "swap_tensors", None)
        return [
            (parameter, "__new__", staticmethod(__new__)),
            (module, "__init__", noted(module.__init__)),
            (module, "__setattr__", __setattr__),
            (torch.optim.Optimizer, "__init__", noted(torch.optim.Optimizer.__init__)),
            *([(torch.utils, "swap_tensors", swap_tensors)] if swap else []),
        ]

    def of_torchs(self, site: Site) -> Site | None:
        """If one of torch's own modules ran there, the line that made it."""
        module = site.module and site.module()
        is_torchs = type(module).__module__.startswith("torch.") and not vars(module)["_modules"]
        return self.site(module) if is_torchs else None

    def setting(self, site: Site | None, name: str, value: Any) -> Site | None:
        """If one of torch's modules ran there with this setting, the line that made the module."""
        module = site and site.module and site.module()
        if type(module).__module__.startswith("torch.") and getattr(module, name, None) == value:
            return self.site(module) or self._latest.get(type(module)) or site
        return site
