"""A load restores what it was given."""

from __future__ import annotations

import re
from typing import Any, ClassVar, Iterable, Iterator, Mapping

import torch
from torch import Tensor

from gradmatrix.worker.diagnose import memory, sites
from gradmatrix.worker.diagnose.check import Check, Concern, Ending, Step
from gradmatrix.worker.diagnose.claims import Causes, Claim
from gradmatrix.worker.diagnose.findings import Wording
from gradmatrix.worker.diagnose.operations import Operation
from gradmatrix.worker.diagnose.patience import Wish, lines_with
from gradmatrix.worker.diagnose.raised import frames_of, site_of
from gradmatrix.worker.diagnose.sites import Site
from gradmatrix.worker.diagnose.spies import Call, Spy
from gradmatrix.worker.observe.tags import Tags

_NEXT_TO_NOTHING, _STEPS_AFTER = 0.1, 4
_INITIALISING = ("normal", "uniform")


class Cause(Causes):
    """Why a model did not get the values that were meant for it."""

    PREFIX = (
        "key-prefix",
        "checkpoint_keys_prefixed",
        "The keys differ by a prefix. DDP adds `module.` and `torch.compile` adds `_orig_mod.`: "
        "save the state of the model inside the wrapper, or remove the prefix before you load.",
    )
    NESTED = (
        "whole-checkpoint",
        "whole_checkpoint_as_state",
        "Give `load_state_dict` the entry of the checkpoint that holds the model's state.",
    )
    KEYS = (
        "other-keys",
        "lenient_load_matches_nothing",
        "Build the model as it was when it was saved. `strict=False` only hides the difference: "
        "if you use it, check the `missing_keys` that it returns.",
    )
    SHAPES = (
        "other-shapes",
        "checkpoint_other_shapes",
        "Build these layers with the sizes that they were saved with. To train them anew, remove "
        "their keys and load the rest with `strict=False`.",
    )
    OWN_TENSORS = (
        "own-tensors",
        "state_dict_not_copied",
        "`state_dict()` shares the model's memory, so keep a `copy.deepcopy` of it. If you merge a "
        "checkpoint into it, check that some keys match.",
    )
    OVERWRITTEN = (
        "initialised-after-load",
        "initialised_after_load",
        "Initialise the model first, and load it afterwards.",
    )
    UNPICKLING = (
        "not-only-weights",
        "checkpoint_not_only_weights",
        "From torch 2.6, `torch.load` takes only tensors and plain values. Save state dicts and "
        "numbers, or pass `weights_only=False` for a file that you trust.",
    )


def _size(state: Mapping[str, Any], keys: Iterable[str]) -> int:
    tensors = (state[key] for key in keys if isinstance(state.get(key), Tensor))
    return sum(t.numel() for t in tensors if "Uninitialized" not in type(t).__name__)


def _bare(key: str) -> str:
    return re.sub(r"(^|(?<=\.))(module|_orig_mod)\.", "", key)


def _renamed(own: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, str]:
    """The model's missing keys that were given under another prefix, each with that key."""
    spare: dict[str, list[str]] = {}
    for key in (each for each in given if isinstance(each, str) and each not in own):
        spare.setdefault(key.rpartition(".")[2], []).append(key)
    found = {}
    for key in (each for each in own if each not in given):
        for other in spare.get(key.rpartition(".")[2], ()):
            shorter, longer = sorted((f".{_bare(key)}", f".{_bare(other)}"), key=len)
            shapes = {getattr(each, "shape", None) for each in (own[key], given[other])}
            if longer.endswith(shorter) and len(shapes) == 1:
                found[key] = other
    return found


def _mismatch(own: Mapping[str, Any], given: Mapping[str, Any]) -> tuple[Cause, str]:
    renamed, missing = _renamed(own, given), [key for key in own if key not in given]
    if renamed and 2 * _size(own, renamed) >= _size(own, missing):
        key, other = next(iter(renamed.items()))
        return Cause.PREFIX, f"The model has `{key}`, and was given `{other}`."
    inner = [k for k, each in given.items() if isinstance(each, Mapping) and set(each) & set(own)]
    if inner:
        return Cause.NESTED, f"The model's keys lie one level down, under `{inner[0]}`."
    for key in (each for each in own if isinstance(given.get(each), Tensor)):
        ours, theirs = (list(getattr(each[key], "shape", ())) for each in (own, given))
        if ours != theirs:
            return Cause.SHAPES, f"`{key}` has the shape {ours}, and was saved with {theirs}."
    spare = [key for key in given if key not in own]
    said = [f"It was not given `{key}`." for key in missing[:1]]
    return Cause.KEYS, " ".join([*said, *(f"It has no `{key}`." for key in spare[:1])])


def _state_of(module: Any, prefix: str = "") -> dict[str, Any]:
    """The module's tensors, without `state_dict()`, which runs hooks and may be a collective."""
    state = {
        prefix + name: tensor
        for name, tensor in (*module._parameters.items(), *module._buffers.items())
        if tensor is not None and name not in getattr(module, "_non_persistent_buffers_set", ())
    }
    for name, child in module._modules.items():
        if child is not None:
            state.update(_state_of(child, f"{prefix}{name}."))
    return state


class LoadIncomplete(Check):
    """Holds each `load_state_dict` of a module to its result, and names the cause of its error."""

    concern = Concern.VALUES
    wording = Wording(
        "A load did not restore the model",
        "that each load restores the model",
        labels={"origin": "saved", "used": "loaded"},
    )
    planted: ClassVar = {
        "Loads that restore nothing": """
            torch.nn.PReLU(2).load_state_dict({'module.weight': weight}, strict=False)
        """
    }

    def prepare(self) -> None:
        self.saved: dict[frozenset[str], Site] = {}
        """Where a state with these keys was last taken."""
        self.taken: dict[int, tuple[Site, int]] = {}
        """Where and at which step each module's state was last taken."""
        self.edited: set[int] = set()
        """The storages that the script has written to since then, outside a step."""
        self.given_out: Tags[tuple[Site, int]] = Tags()
        """Where and at which step each tensor of a state was taken."""
        self.fresh: dict[int, tuple[Site, int, int]] = {}
        """The weights loaded since the last step, by storage: (site, size, size of the load)."""
        self.lost = 0
        self.lines: set[tuple[str, int]] = set()
        self.loaded_at: int | None = None
        self.has_read_a_file = self.is_loading = False
        self.raised: Claim | None = None

    def spies(self) -> Iterable[Spy]:
        return [
            Spy(torch.nn.Module, "state_dict", after=self._taken),
            Spy(torch.nn.Module, "load_state_dict", self._loading, self._loaded),
            Spy(torch.optim.Optimizer, "load_state_dict", after=self._note),
            Spy(torch, "load", after=self._read),
        ]

    def _read(self, call: Call) -> None:
        self.has_read_a_file = True

    def _note(self, call: Call) -> Site:
        site = sites.capture("load_state_dict")
        self.lines.update(site.lines)
        self.loaded_at = self.loaded_at or self.ledger.steps
        return site

    def _taken(self, call: Call) -> None:
        if call.is_outermost and isinstance(call.result, Mapping):
            site = self.saved[frozenset(call.result)] = sites.capture("state_dict")
            self.taken[id(call.args[0])] = site, self.ledger.steps
            for tensor in (each for each in call.result.values() if isinstance(each, Tensor)):
                self.given_out.set(tensor, (site, self.ledger.steps))
            self.edited.difference_update(map(memory.key, call.args[0].parameters()))

    def _loading(self, call: Call) -> None:
        self.is_loading = True

    def _attempt(self, module: Any) -> tuple[int, int]:
        """A load makes up for an earlier one of the same module, unless a step came between."""
        return id(module), self.ledger.steps

    def _loaded(self, call: Call) -> None:
        self.is_loading = not call.is_outermost
        module, given = call.args[0], call.argument(1, "state_dict")
        if not (call.is_outermost and isinstance(given, Mapping)):
            return
        site, own = self._note(call), _state_of(module)
        saved = self.saved.get(frozenset(given))
        if call.error is not None:
            cause, detail = _mismatch(own, given)
            at, error = saved if cause is Cause.PREFIX and saved else site, str(call.error)
            self.raised = self.claim(cause, detail, at, error=error, origin=saved, used=site)
            return
        self.claims.pop(self._attempt(module), None)
        missing = set(getattr(call.result, "missing_keys", ())) & set(own)
        weights = {key: t for key, t in own.items() if isinstance(t, torch.nn.Parameter)}
        if missing:
            self._partly(call, own, missing, site)
        elif weights and all(self._is_same(t, given.get(key)) for key, t in weights.items()):
            self._with_itself(module, given[next(iter(weights))], site)
        restored = [t for key, t in weights.items() if key not in missing and t.dim() > 1]
        total = sum(t.numel() for t in restored)
        self.fresh.update((memory.key(t), (site, t.numel(), total)) for t in restored)

    def _partly(self, call: Call, own: dict[str, Any], missing: set[str], site: Site) -> None:
        module, given = call.args[0], call.argument(1, "state_dict")
        unexpected = set(getattr(call.result, "unexpected_keys", ()))
        whole, restored = _size(own, own), _size(own, set(own) - missing)
        offered = restored + _size(given, unexpected)
        nothing = restored <= _NEXT_TO_NOTHING * min(whole, offered)
        is_wrong = nothing or 2 * _size(own, _renamed(own, given)) >= whole
        cause, why = _mismatch(own, given)
        # A library may load a model in parts, of which some are empty.
        if is_wrong or (unexpected and not site.library):
            detail = f"With `strict=False`, {len(own) - len(missing)} of {len(own)} tensors were "
            meant = not is_wrong or (site.library is not None and not unexpected)
            claim = self.claim(cause, f"{detail}restored. {why}", site, meant=meant, used=site)
            saved = self.saved.get(frozenset(given))
            self.claims[self._attempt(module)] = claim.with_places(origin=saved)

    def _is_same(self, weight: Tensor, given: Any) -> bool:
        shared = isinstance(given, Tensor) and memory.overlap(weight, given)
        return shared and memory.key(weight) not in self.edited

    def _with_itself(self, module: Any, given: Tensor, site: Site) -> None:
        taken, step = self.given_out.get(given) or self.taken.get(id(module)) or (None, 0)
        is_older = taken is not None and step < self.ledger.steps
        if taken and not site.library and (is_older or self.has_read_a_file):
            detail = "The model was given its own tensors, so the load changed nothing."
            at = taken if is_older else site
            claim = self.claim(Cause.OWN_TENSORS, detail, at, origin=taken, used=site)
            self.claims[self._attempt(module)] = claim

    def writing(self, operation: Operation, targets: list[Tensor]) -> None:
        if not (self.taken or self.fresh) or self.is_loading or self.ledger.stepping:
            return
        for key in map(memory.key, targets):
            if self.taken and not self.facts.running():
                self.edited.add(key)
            if key in self.fresh and any(word in operation.name for word in _INITIALISING):
                loaded, size, total = self.fresh.pop(key)
                self.lost += size
                if self.lost >= total:
                    site = sites.capture(operation.name)
                    detail = "Every weight that was loaded was then drawn at random again."
                    at = sites.parted(site, loaded)
                    claim = self.claim(Cause.OVERWRITTEN, detail, at, used=loaded, mutated=site)
                    self.claims[at.lines] = claim

    def before_step(self, step: Step) -> None:
        self.fresh, self.lost = {}, 0

    def wants_more(self) -> Wish | None:
        waiting = set(lines_with(r"\.load_state_dict\(")) - self.lines
        recent = self.loaded_at and self.ledger.steps < self.loaded_at + _STEPS_AFTER
        return Wish() if recent or (waiting and not self.loaded_at) else None

    def found(self, ending: Ending) -> Iterator[Claim]:
        yield from {claim.line: claim for claim in self.claims.values()}.values()
        for error in ending.errors:
            names = {frame.f_code.co_name for frame, _ in frames_of(error)}
            if self.raised and self.raised.error == str(error):
                yield self.raised
            elif "load" in names and "Weights only load failed" in str(error):
                detail = "The file holds an object that is no tensor."
                yield self.claim(Cause.UNPICKLING, detail, site_of(error), error=str(error))

    def has_run(self, ending: Ending) -> bool:
        return bool(self.lines)
