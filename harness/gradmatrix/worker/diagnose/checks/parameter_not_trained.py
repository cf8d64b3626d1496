"""What takes part in the loss gets a gradient, is held by an optimizer, and moves."""

from __future__ import annotations

import functools
import re
from typing import Any, Callable, ClassVar, Hashable, Iterable, Iterator, Sequence

import torch
from torch import Tensor

from gradmatrix.worker.diagnose import cuts, memory, sites, source
from gradmatrix.worker.diagnose.check import Backward, Check, Concern, Ending
from gradmatrix.worker.diagnose.checks import gradient_misused
from gradmatrix.worker.diagnose.claims import Causes, Claim, gathered
from gradmatrix.worker.diagnose.engine import Progress
from gradmatrix.worker.diagnose.findings import Kind, Wording
from gradmatrix.worker.diagnose.ledger import FEWEST_STEPS, Ledger
from gradmatrix.worker.diagnose.records import Record
from gradmatrix.worker.diagnose.sites import Site
from gradmatrix.worker.observe import steps
from gradmatrix.worker.observe.tensors import tensors_in

_MOST_KEPT = 2000
_FLAT = re.compile(r"(Round|Sign|Sgn|Floor|Ceil|Trunc|Softmax|LogSoftmax)Backward\d*")
_SATURATING = re.compile(r"(Relu|Threshold|Hard\w+|\w+shrink|Clamp\w*|Sigmoid|Tanh)Backward\d*")


class Cause(Causes):
    """Why parameters stay as they are, where no cut in the graph is to blame."""

    MADE_LATER = (
        "made-later",
        "model_rebuilt_after_optimizer",
        "Make the optimizer after the last change to the model. Make layers in `__init__`, and "
        "not in `forward`.",
    )
    UNREGISTERED = (
        "unregistered",
        "layers_in_plain_list",
        "Keep layers in `nn.ModuleList` or `nn.ModuleDict`, and wrap a weight in `nn.Parameter` "
        "after any `.to()` or arithmetic.",
    )
    NOT_HELD = (
        "not-held",
        "parameters_left_out",
        "Give these parameters to an optimizer. If they are meant to stay as they are, call "
        "`requires_grad_(False)`.",
    )
    UNUSED = (
        "unused",
        "model_rebuilt_after_optimizer",
        "Give the optimizer the parameters of the model that computes the loss.",
    )
    ZERO_GRADIENT = (
        "zero-gradient",
        "round_zero_gradient",
        "Rounding, a sign and a softmax over one element pass on no gradient. For a softmax, check "
        "its `dim`. Otherwise use a smooth form, or a straight-through estimator: `x + (x.round() "
        "- x).detach()`.",
    )
    SATURATED = (
        "saturated",
        "unscaled_inputs_saturate",
        "Every input of this operation lies where it is flat. Scale or normalise the inputs, or "
        "check the weights that make them.",
    )
    NO_EFFECT = (
        "no-effect",
        "bidirectional_last_step",
        "These parameters take part in the computation, but the loss does not depend on them. "
        "Check that what they compute is not masked, multiplied by zero or indexed away, and that "
        "each dimension means what the operation takes it to mean.",
    )
    NOT_MOVING = (
        "not-moving",
        "bf16_update_rounded_away",
        "Check that the learning rate is not 0, and that the weights' dtype is fine enough to "
        "hold the update.",
    )


_AFTER_A_CUT = (
    Cause.UNUSED,
    Cause.ZERO_GRADIENT,
    Cause.SATURATED,
    Cause.NO_EFFECT,
    Cause.NOT_MOVING,
)
"""What a cut or a cleared gradient leads to."""
_CHOSEN = (cuts.Cause.NO_GRAD, cuts.Cause.INFERENCE, cuts.Cause.DETACHED, cuts.Cause.GRADIENT)
"""The cuts that one makes on purpose, to leave a network as it is."""


def _own_tensors(module: Any) -> list[Tensor]:
    """Its parameters, and the tensors in its public attributes."""
    public = [value for name, value in vars(module).items() if not name.startswith("_")]
    return tensors_in([vars(module).get("_parameters", {}), *public])


class Modules:
    """Which module owns each tensor. Making this walks the heap."""

    def __init__(self) -> None:
        modules = steps.instances(torch.nn.Module)
        self.parents = {id(c): m for m in modules for c in vars(m).get("_modules", {}).values()}
        self.owners = {id(each): module for module in modules for each in _own_tensors(module)}

    def root(self, tensor: Tensor) -> Any:
        module, seen = self.owners.get(id(tensor)), set()
        while id(module) in self.parents and id(module) not in seen:
            seen.add(id(module))
            module = self.parents[id(module)]
        return module


def _reads_weights(record: Record) -> bool:
    """Whether a module ran it on a leaf, or on what `Parameter(...).to(...)` made beforehand."""
    converted = (each.leaves for each in record.parents if not each.site.module)
    return bool(record.site.module and (record.leaves or any(converted)))


def _why_zero(record: Record) -> Cause:
    """A softmax over several elements passes on nothing only if the loss cannot tell them apart."""
    if _FLAT.fullmatch(record.name) and ("oftmax" not in record.name or 1 in (record.shape or ())):
        return Cause.ZERO_GRADIENT
    return Cause.SATURATED if _SATURATING.fullmatch(record.name) else Cause.NO_EFFECT


def _in_init(site: Site, other: Site) -> bool:
    """Whether one call of `__init__` made both."""
    shared = min(sites.parting(site.lines, other.lines), len(site.lines) - 1)
    return source.function_at(*site.lines[-1 - shared]) == "__init__"


class ParameterNotTrained(Check):
    """Judges each parameter and each optimizer when the watch ends."""

    concern, relies_on = Concern.LOOP, (Ledger, Progress)
    wording = Wording(
        "Parameters are not being trained",
        "that parameters get a gradient, are held by an optimizer and move",
    )
    fewest_steps = FEWEST_STEPS
    too_few_steps = f"Whether parameters are trained, which takes {FEWEST_STEPS} steps."
    planted: ClassVar = {
        "Parameters that are not trained": """
            optimizer = SGD([weight], lr=0.0)
            for _ in range(3):
                optimizer.zero_grad()
                backward(weight.sum())
                optimizer.step()
        """
    }

    def prepare(self) -> None:
        self.zeroing_nodes: dict[Hashable, tuple[Site, str, int, Cause]] = {}
        self._kept: dict[int, Any] = {}
        self.asked: set[int] = set()
        """What `autograd.grad` was asked about."""

    def before_backward(self, backward: Backward) -> None:
        if not backward.accumulates:
            self.asked.update(
                id(t)
                for t in backward.call.inputs
                if isinstance(t, torch.nn.Parameter) or self.births.kept.get(t)
            )
        elif len(self._kept) < _MOST_KEPT:
            # The layers must outlive the function that made them, to be judged when the watch ends.
            references = (r.site.module for r in backward.graph.records if _reads_weights(r))
            owners = (reference() for reference in references if reference)
            self._kept.update((id(module), module) for module in owners)

    def after_backward(self, backward: Backward) -> None:
        for record in backward.progress.zeroing_nodes if backward.error is None else ():
            found = (record.site, record.name, record.sources, _why_zero(record))
            self.zeroing_nodes[record.site.lines, record.name] = found

    def _seems_meant(self, tensor: Tensor, modules: Modules) -> bool:
        """It is in eval mode, or its values come from elsewhere, as a frozen network's do."""
        birth, owner = self.births.of(tensor), modules.owners.get(id(tensor))
        taken = birth is None or birth.copied or memory.key(tensor) in self.births.loaded
        return taken or not getattr(owner, "training", True)

    def _unheld(self, tensor: Tensor, idle: bool, modules: Modules) -> Claim | None:
        """`idle` if some optimizer has no parameter that takes part."""
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        if not is_parameter and id(tensor) not in modules.owners:
            return None
        optimizer = self.ledger.all_optimizers()[0]
        birth, made = self.births.of(tensor), self.births.of(optimizer)
        site = self.births.site(tensor) if is_parameter else self.births.kept.get(tensor)
        meant = is_parameter and self._seems_meant(tensor, modules)
        held = [p for each in self.ledger.all_optimizers() for p in steps.parameters_of(each)]
        if is_parameter and site and birth and made and birth.order > made.order:
            detail = "These were made after the optimizer, which does not hold them."
            at = site if site.module else sites.parted(site, made.site)
            claim = self.claim(Cause.MADE_LATER, detail, at, meant=meant and not idle)
            return claim.with_places(origin=site, optimizer=made.site)
        root, roots = modules.root(tensor), {id(modules.root(p)) for p in held}
        siblings = filter(None, map(self.births.site, held))
        beside = site and any(
            sites.parting(site.lines, each.lines) and _in_init(site, each) for each in siblings
        )
        if not is_parameter or (beside and id(root) not in roots):
            detail = "These are not among their model's `parameters()`, so no optimizer holds them."
            return self.claim(Cause.UNREGISTERED, detail, site, meant=meant, origin=site)
        detail = "These get a gradient, but no optimizer holds them."
        holder = self.births.site(optimizer)
        return self.claim(
            Cause.NOT_HELD, detail, holder or site, meant=meant and not idle, optimizer=holder
        )

    def _starved(self, tensor: Tensor, made: Site | None, idle: bool, modules: Modules) -> Claim:
        if behind := self.flow.behind_losses(self.facts.bits.of(tensor)):
            cut = min(behind, key=lambda c: (c.cause is cuts.Cause.NOT_DIFFERENTIABLE, c.order))
            meant = cut.cause in _CHOSEN and not idle and self._seems_meant(tensor, modules)
            detail = "These take part in the loss and are to be trained, but get no gradient."
            return Claim(Kind.CUT, cut.cause, detail, cut.line, {"origin": cut.site}, meant=meant)
        detail = "An optimizer holds these, but they took no part in any loss."
        return self.claim(Cause.UNUSED, detail, made, meant=not idle, optimizer=made)

    def _zeroed(self, tensor: Tensor, made: Site | None, all_of_them: bool) -> Claim:
        bit = self.facts.bits.of(tensor)
        site, name, _, cause = max(
            (each for each in self.zeroing_nodes.values() if each[2] & bit),
            key=lambda each: bool(_FLAT.fullmatch(each[1])),
            default=(None, "", 0, Cause.NO_EFFECT),
        )
        where = f" It becomes zero in the derivative of {site.operation}." if site else ""
        meant = not (all_of_them or _FLAT.fullmatch(name))
        detail = f"Their gradient was zero at every step.{where}"
        return self.claim(cause, detail, site or made, meant=meant, origin=site)

    def _of_optimizer(
        self, optimizer: Any, modules: Callable[[], Modules]
    ) -> Iterator[tuple[Claim, Tensor]]:
        ledger, held = self.ledger, steps.parameters_of(optimizer)
        made, taken = self.births.site(optimizer), ledger.steps_of(optimizer)
        pairs = ledger.accounts_of(optimizer)
        if taken < FEWEST_STEPS:
            return
        # The script may fill `.grad` itself, as from `autograd.grad` or a copy in half precision.
        fed = {id(p) for p in held} & (ledger.fed | self.asked)
        idle = not (pairs or fed)
        for tensor in held:
            if tensor.requires_grad and not ledger.accounts.get(tensor) and id(tensor) not in fed:
                yield self._starved(tensor, made, idle, modules()), tensor
        if idle and not any(p.requires_grad for p in held):
            detail = "An optimizer holds these, but all of them are frozen."
            claim = self.claim(cuts.Cause.FROZEN, detail, made, optimizer=made)
            yield from ((claim, p) for p in held)
        stepped = [(p, a) for p, a in pairs if a.steps >= FEWEST_STEPS]
        live = [(p, a) for p, a in stepped if a.nonzero]
        yield from ((self._zeroed(p, made, not live), p) for p, a in stepped if not a.nonzero)
        if live and not any(account.has_moved(p) for p, account in live):
            detail = f"These had a gradient at {taken} steps, and have not moved at all."
            step = live[0][1].last_step
            claim = self.claim(Cause.NOT_MOVING, detail, made or step, optimizer=made, step=step)
            yield from ((claim, p) for p, _ in live)

    def _loose(self) -> Iterator[Tensor]:
        """The leaves whose gradient neither an optimizer nor the script uses."""
        for account in self.ledger.accounts.values():
            leaf = memory.follow(account.tensor)
            if leaf is None or self.ledger.is_held(leaf):
                continue
            is_used = id(leaf) in self.asked or account.written or account.taken
            if not (is_used or (isinstance(leaf, torch.nn.Parameter) and account.has_moved(leaf))):
                yield leaf

    def found(self, ending: Ending) -> Iterable[Claim]:
        if self.kind in self.facts.supervisor.failed:
            # What parameters lack is read from the ledger, where a gap would look like a fault.
            return ()
        ledger, modules = self.ledger, functools.lru_cache(maxsize=None)(Modules)
        optimizers = ledger.all_optimizers()
        claims = [each for o in optimizers for each in self._of_optimizer(o, modules)]
        idle = any(claim.cause is Cause.UNUSED and not claim.meant for claim, _ in claims)
        loose = self._loose() if ledger.steps >= FEWEST_STEPS and optimizers else ()
        unheld = [(claim, t) for t in loose if (claim := self._unheld(t, idle, modules()))]
        if any(not claim.meant for claim, _ in unheld):
            # The optimizer's own parameters are idle because others have taken their place.
            claims = [pair for pair in claims if pair[0].cause is not Cause.UNUSED]
        return gathered([*unheld, *claims])

    def follows(self, claim: Claim, certain: Sequence[Claim]) -> bool:
        """A NaN, a cut term of the loss or a cleared gradient leaves parameters as they are."""
        cut = any(
            (other.kind is Kind.CUT and "backward" in other.places)
            or other.cause is gradient_misused.Cause.WIPED
            or other.kind in (Kind.IGNORED, Kind.DROPPED)
            for other in certain
        )
        spoilt = any(other.kind is Kind.NOT_FINITE for other in certain)
        return spoilt or (cut and claim.cause in _AFTER_A_CUT)
