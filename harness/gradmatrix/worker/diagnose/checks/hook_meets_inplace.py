"""A full backward hook meeting an in-place operation."""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from gradmatrix.worker.diagnose import memory, sites
from gradmatrix.worker.diagnose.check import Backward, Check, Concern
from gradmatrix.worker.diagnose.claims import Causes, Names
from gradmatrix.worker.diagnose.findings import Subject, Wording
from gradmatrix.worker.diagnose.operations import HOOK_FUNCTION, Operation, release
from gradmatrix.worker.diagnose.records import Record, record_of
from gradmatrix.worker.diagnose.sites import Site

_OUT_OF_ORDER = "Module backward hook for grad_input is called before"
_ONLY_WARNS = release() == (1, 8)


class Cause(Causes):
    """Which side of the hooked module was written to."""

    HOOKED_INPUT = (
        "hooked-input",
        "vgg_hook_inplace_relu",
        "A module with a full backward hook may not change its input. Make the operation out of "
        "place, such as `nn.ReLU(inplace=False)`.",
    )
    HOOKED_OUTPUT = (
        "hooked-output",
        "hook_residual_inplace_add",
        "Make the operation out of place (`x = x + y` for `x += y`, `inplace=False`). If you "
        "cannot edit the model, follow the hooked module with one that returns `x.clone()`; if you "
        "want only weights' gradients, hook the parameters.",
    )


@dataclass
class _View:
    """What a hook put in the place of a module's input or output."""

    record: weakref.ref[Record]
    site: Site
    is_input: bool
    shape: tuple[int, ...] | None
    write: Site | None = None


class HookMeetsInplace(Check):
    """Remembers the views that hooks make, and the lines that write to them."""

    concern = Concern.GRAPH
    wording = Wording(
        "A full backward hook met an in-place operation",
        "hooks that meet in-place operations",
        labels={"saved": "wrapped"},
        silence="only warned. The hook gets wrong gradients, or is never called.",
    )
    planted: ClassVar = {
        "Hooks that meet in-place operations": """
            layer = torch.nn.Tanh()
            layer.register_full_backward_hook(lambda *_: None)
            backward(layer(weight).relu_().sum())
        """
    }
    rehearsed = False  # From 1.9 torch raises, so this fault cannot pass in silence.

    def prepare(self) -> None:
        self.registered: dict[int | None, Site] = {}
        """Where a hook was registered, by the module's id. None is for hooks on all modules."""
        self.views: dict[int, list[_View]] = {}

    def hook_registered(self, module: Any, site: Site) -> None:
        self.registered[None if module is None else id(module)] = site

    def hook_wrapped(self, views: list[Tensor], is_input: bool) -> None:
        for output in views:
            record = record_of(output.grad_fn)
            if record is not None:
                key = memory.key(output)
                view = _View(weakref.ref(record), record.site, is_input, memory.shape(output))
                self.views[key] = [*(v for v in self.views.get(key, ()) if v.record()), view]

    def after_backward(self, backward: Backward) -> None:
        if backward.error is None and backward.survey.is_last_use:
            self.views = {k: found for k, found in self.views.items() if found[-1].record()}
        elif _OUT_OF_ORDER in str(backward.error):
            self._convict(str(backward.error))

    def writing(self, operation: Operation, targets: list[Tensor]) -> None:
        for target in targets if self.views and torch.is_grad_enabled() else ():
            if (key := memory.key(target)) in self.views:
                site = self.facts.tape.here.stepping or sites.capture(operation.name)
                self._written(target, key, site)

    def _written(self, target: Tensor, key: int, site: Site) -> None:
        for view in self.views[key]:
            view.write = site
        if _ONLY_WARNS and target._base is not None and target.requires_grad:
            node = target.grad_fn
            if type(node).__name__.startswith(HOOK_FUNCTION):
                for view in self.views[key]:
                    if view.record() is record_of(node):
                        self._report(view)

    def failed(self, operation: Operation, error: BaseException) -> None:
        if HOOK_FUNCTION not in str(error):
            return
        keys = map(memory.key, operation.inputs())
        views = [view for key in keys for view in self.views.get(key, ()) if view.record()]
        written = [view for view in views if view.write]
        if views:
            self._report((written or views)[-1])
        else:
            self.claims.add(self.kind, self.claim(Cause.HOOKED_OUTPUT, "", None))
        self._convict(str(error))

    def _convict(self, error: str) -> None:
        for key, claim in list(self.claims.items()):
            self.claims.amend(key, error=claim.error or error)

    def _registration(self, module: Any) -> Site | None:
        found = self.registered.get(id(module)) or self.registered.get(None)
        if found is None and module is not None:
            # Registered before the watch began: the hook's own definition is the best lead.
            for hook in module._backward_hooks.values():
                code = getattr(hook, "__code__", None)
                if code is not None:
                    return Site(((code.co_filename, code.co_firstlineno),), "the hook's definition")
        return found

    def _report(self, view: _View) -> None:
        module = view.site.module and view.site.module()

        def subjects(names: Names) -> list[Subject]:
            owner = "a module" if module is None else sites.module_name(module, names)
            return [Subject(f"the {'input' if view.is_input else 'output'} of {owner}", view.shape)]

        wrapped, registered = view.site._replace(operation="the hook"), self._registration(module)
        cause = Cause.HOOKED_INPUT if view.is_input else Cause.HOOKED_OUTPUT
        claim = self.claim(cause, "", None, subjects=subjects, mutated=view.write)
        claim = claim.with_places(saved=wrapped, registered=registered)
        self.claims.add(view.write and view.write.lines[:1], claim, self.facts.supervisor.names)
