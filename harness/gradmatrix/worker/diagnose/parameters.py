"""What takes part in the loss gets a gradient, is held by an optimizer, and moves."""

from __future__ import annotations

import functools
import re
import weakref
from typing import Any, Hashable, Iterable, Iterator, Sequence

import torch
from torch import Tensor

from gradmatrix.worker.diagnose import memory, source
from gradmatrix.worker.diagnose.births import Births
from gradmatrix.worker.diagnose.book import Claim
from gradmatrix.worker.diagnose.cuts import Cut
from gradmatrix.worker.diagnose.findings import Cause, Kind
from gradmatrix.worker.diagnose.ledger import Account, Ledger
from gradmatrix.worker.diagnose.records import Bits, Record
from gradmatrix.worker.diagnose.sites import Site
from gradmatrix.worker.observe import steps
from gradmatrix.worker.observe.tensors import tensors_in

FEWEST_STEPS = 3
_MOST_KEPT = 2000
_FEWEST_PASSES = 8
"""Without a step. Fewer may be a test of the backward pass alone."""
_FLAT = re.compile(r"(Round|Sign|Sgn|Floor|Ceil|Trunc|Softmax|LogSoftmax)Backward\d*")
_SATURATING = re.compile(r"(Relu|Threshold|Hard\w+|\w+shrink|Clamp\w*|Sigmoid|Tanh)Backward\d*")


class Modules:
    """Which module owns each tensor. Making this walks the heap."""

    def __init__(self) -> None:
        modules = steps.instances(torch.nn.Module)
        self.parents = {id(c): m for m in modules for c in vars(m).get("_modules", {}).values()}
        self.owners = {
            id(each): module
            for module in modules
            for each in tensors_in(
                [
                    vars(module).get("_parameters", {}),
                    *(v for k, v in vars(module).items() if k[0] != "_"),
                ]
            )
        }

    def root(self, tensor: Tensor) -> Any:
        module, seen = self.owners.get(id(tensor)), set()
        while id(module) in self.parents and id(module) not in seen:
            seen.add(id(module))
            module = self.parents[id(module)]
        return module


def _why_zero(record: Record) -> Cause:
    """A softmax over several elements passes on nothing only if the loss cannot tell them apart."""
    if _FLAT.fullmatch(record.name) and ("oftmax" not in record.name or 1 in (record.shape or ())):
        return Cause.ZERO_GRADIENT
    return Cause.SATURATED if _SATURATING.fullmatch(record.name) else Cause.NO_EFFECT


def _in_init(site: Site, other: Site) -> bool:
    """Whether one call of `__init__` made both."""
    shared = min(source.parting(site.lines, other.lines), len(site.lines) - 1)
    return source.function_at(*site.lines[-1 - shared]) == "__init__"


def _grouped(claims: Iterable[tuple[Claim, Tensor]]) -> Iterator[Claim]:
    alike: dict[Hashable, tuple[Claim, list[Any]]] = {}
    for claim, tensor in claims:
        key = (claim.cause, claim.meant, claim.at and claim.at.lines[:1])
        alike.setdefault(key, (claim, []))[1].append(weakref.ref(tensor))
    return (claim._replace(tensors=tensors) for claim, tensors in alike.values())


class Parameters:
    def __init__(self, bits: Bits, births: Births, ledger: Ledger) -> None:
        self.bits, self.births, self.ledger = bits, births, ledger
        self.cuts: dict[Hashable, Cut] = {}
        """Those of the values that came into a loss as constants."""
        self.wipers: dict[Hashable, tuple[Site, str, int, Cause]] = {}
        self._kept: dict[int, Any] = {}
        self.loaded: set[int] = set()
        self.asked: set[int] = set()
        """What `autograd.grad` was asked about."""

    def backward(self, records: Sequence[Record], asked: Iterable[Any]) -> None:
        self.asked.update(
            id(t) for t in asked if isinstance(t, torch.nn.Parameter) or self.births.kept.get(t)
        )
        for cut in (
            cut for record in records for cut in record.cuts if cut.cause is not Cause.FROZEN
        ):
            other = self.cuts.get((cut.cause, cut.site.lines), cut)
            self.cuts[cut.cause, cut.site.lines] = cut._replace(sources=cut.sources | other.sources)

    def keep(self, records: Sequence[Record]) -> None:
        """The layers must outlive the function that made them, to be judged when the watch ends."""
        owners = (r.site.module() for r in records if r.leaves and r.site.module)
        for module in owners if len(self._kept) < _MOST_KEPT else ():
            self._kept[id(module)] = module

    def passed(self, wipers: Sequence[Record]) -> None:
        for record in wipers:
            found = (record.site, record.name, record.sources, _why_zero(record))
            self.wipers[record.site.lines, record.name] = found

    def _has_moved(self, tensor: Tensor, account: Account) -> bool:
        return (
            account.written
            or account.checksum is None
            or memory.checksum(tensor.detach()) != account.checksum
        )

    def _seems_meant(self, tensor: Tensor, modules: Modules) -> bool:
        """It is in eval mode, or its values come from elsewhere, as a frozen network's do."""
        birth, owner = self.births.of(tensor), modules.owners.get(id(tensor))
        taken = birth is None or birth.copied or memory.key(tensor) in self.loaded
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
            cause, detail = (
                Cause.MADE_LATER,
                "These were made after the optimizer, which does not hold them.",
            )
            outer = len(site.lines) - 1 - source.parting(site.lines, made.site.lines)
            at: Site | None = (
                site if site.module else site._replace(lines=site.lines[max(outer, 0) :])
            )
            return Claim(
                Kind.NOT_TRAINED,
                cause,
                detail,
                at,
                {"origin": site, "optimizer": made.site},
                meant=meant and not idle,
            )
        root, roots = modules.root(tensor), {id(modules.root(p)) for p in held}
        siblings = filter(None, map(self.births.site, held))
        beside = site and any(
            source.parting(site.lines, each.lines) and _in_init(site, each) for each in siblings
        )
        if not is_parameter or (beside and id(root) not in roots):
            detail = "These are not among their model's `parameters()`, so no optimizer holds them."
            return Claim(
                Kind.NOT_TRAINED, Cause.UNREGISTERED, detail, site, {"origin": site}, meant=meant
            )
        detail, at = (
            "These get a gradient, but no optimizer holds them.",
            self.births.site(optimizer),
        )
        return Claim(
            Kind.NOT_TRAINED,
            Cause.NOT_HELD,
            detail,
            at or site,
            {"optimizer": at},
            meant=meant and not idle,
        )

    def _starved(self, tensor: Tensor, optimizer: Any, idle: bool, modules: Modules) -> Claim:
        bit, made = self.bits.of(tensor), self.births.site(optimizer)
        cuts = [cut for cut in self.cuts.values() if cut.sources & bit]
        if cuts:
            cut = min(cuts, key=lambda each: (each.cause is Cause.NOT_DIFFERENTIABLE, each.order))
            chosen = cut.cause in (Cause.NO_GRAD, Cause.INFERENCE, Cause.DETACHED, Cause.GRADIENT)
            meant = chosen and not idle and self._seems_meant(tensor, modules)
            detail = "These take part in the loss and are to be trained, but get no gradient."
            return Claim(Kind.CUT, cut.cause, detail, cut.line, {"origin": cut.site}, meant=meant)
        detail = "An optimizer holds these, but they took no part in any loss."
        return Claim(
            Kind.NOT_TRAINED, Cause.UNUSED, detail, made, {"optimizer": made}, meant=not idle
        )

    def _zeroed(self, tensor: Tensor, optimizer: Any, all_of_them: bool) -> Claim:
        bit, made = self.bits.of(tensor), self.births.site(optimizer)
        site, name, _, cause = max(
            (each for each in self.wipers.values() if each[2] & bit),
            key=lambda each: bool(_FLAT.fullmatch(each[1])),
            default=(None, "", 0, Cause.NO_EFFECT),
        )
        where = f" It becomes zero in the derivative of {site.operation}." if site else ""
        meant = not (all_of_them or _FLAT.fullmatch(name))
        return Claim(
            Kind.NOT_TRAINED,
            cause,
            f"Their gradient was zero at every step.{where}",
            site or made,
            {"origin": site},
            meant=meant,
        )

    def _of_optimizer(
        self, optimizer: Any, modules: Any, complete: bool
    ) -> Iterator[tuple[Claim, Tensor]]:
        ledger, held = self.ledger, steps.parameters_of(optimizer)
        made, taken = self.births.site(optimizer), ledger.taken[id(held[0])] if held else 0
        pairs = [(p, a) for p in held if (a := ledger.accounts.get(p))]
        if not any(account.steps for _, account in pairs) and pairs and not taken:
            passes = max(account.passes for _, account in pairs)
            if complete and ledger.latest and not any(self._has_moved(*pair) for pair in pairs):
                detail = f"These got a gradient {passes} times, but their optimizer never stepped."
                call = next((c.site for _, a in pairs for c in a.fresh), ledger.latest.site)
                claim = Claim(
                    Kind.MISUSED,
                    Cause.NO_STEP,
                    detail,
                    call,
                    {"backward": call, "optimizer": made},
                    meant=passes < _FEWEST_PASSES,
                )
                yield from ((claim, p) for p, _ in pairs if passes > 1)
            return
        if taken < FEWEST_STEPS:
            return
        # The script may fill `.grad` itself, as from `autograd.grad` or a copy in half precision.
        fed = [p for p in held if id(p) in ledger.fed or id(p) in self.asked]
        for tensor in held:
            if (
                tensor.requires_grad
                and not ledger.accounts.get(tensor)
                and not any(tensor is p for p in fed)
            ):
                yield self._starved(tensor, optimizer, not (pairs or fed), modules()), tensor
        if held and not (pairs or fed) and not any(p.requires_grad for p in held):
            detail = "An optimizer holds these, but all of them are frozen."
            yield from (
                (Claim(Kind.NOT_TRAINED, Cause.FROZEN, detail, made, {"optimizer": made}), p)
                for p in held
            )
        stepped = [(p, a) for p, a in pairs if a.steps >= FEWEST_STEPS]
        live = [(p, a) for p, a in stepped if a.nonzero]
        yield from ((self._zeroed(p, optimizer, not live), p) for p, a in stepped if not a.nonzero)
        if live and not any(self._has_moved(*pair) for pair in live):
            detail = f"These had a gradient at {taken} steps, and have not moved at all."
            claim = Claim(
                Kind.NOT_TRAINED,
                Cause.NOT_MOVING,
                detail,
                made or live[0][1].last_step,
                {"optimizer": made, "step": live[0][1].last_step},
            )
            yield from ((claim, p) for p, _ in live)

    def found(self, complete: bool) -> list[Claim]:
        """`complete` unless an error ended the run, perhaps just before a step."""
        ledger, modules = self.ledger, functools.lru_cache(maxsize=None)(Modules)
        optimizers = ledger.all_optimizers()
        claims = [each for o in optimizers for each in self._of_optimizer(o, modules, complete)]
        idle = [c for c, _ in claims if c.cause is Cause.UNUSED and not c.meant]
        loose = [(memory.follow(a.tensor), a) for a in ledger.accounts.values()]
        unheld = [
            (claim, tensor)
            for tensor, account in (loose if ledger.steps >= FEWEST_STEPS and optimizers else ())
            if tensor is not None
            and not ledger.is_held(tensor)
            and id(tensor) not in self.asked
            and not account.written
            and not account.taken
            if not isinstance(tensor, torch.nn.Parameter) or not self._has_moved(tensor, account)
            if (claim := self._unheld(tensor, bool(idle), modules()))
        ]
        if any(not claim.meant for claim, _ in unheld):
            # The optimizer's own parameters are idle because others have taken their place.
            claims = [pair for pair in claims if pair[0].cause is not Cause.UNUSED]
        return list(_grouped([*unheld, *claims]))
