"""The cause of an error that DistributedDataParallel raised outside backward."""

from __future__ import annotations

import re

from gradmatrix.worker.diagnose.check import Check
from gradmatrix.worker.diagnose.checks.autograd_error.causes import Cause
from gradmatrix.worker.diagnose.claims import Claim
from gradmatrix.worker.diagnose.collectives import DDP
from gradmatrix.worker.diagnose.sites import Site
from gradmatrix.worker.observe import steps

_BY_MESSAGE = {
    r"DataParallel' object has no attribute": (
        Cause.DDP_ATTRIBUTE,
        "The wrapper does not have the attributes of the model inside it.",
    ),
    r"same model across all ranks|appears not to match|with sizes .* appears": (
        Cause.DDP_OTHER_MODELS,
        "The ranks built different models.",
    ),
    r"doesn't have any parameter that requires a gradient": (
        Cause.DDP_FROZEN,
        "Every parameter of the wrapped model is frozen.",
    ),
    r"Default process group (has not been|is not) initialized": (
        Cause.DDP_NO_GROUP,
        "This needs a process group, and the process has none.",
    ),
}


def _waited(check: Check) -> Claim:
    ledger, last = check.ledger, check.ledger.latest
    waited = [
        p
        for ddp in steps.instances(DDP)[:1]
        for p in ddp.parameters()
        if p.requires_grad and getattr(ledger.accounts.get(p), "latest", None) is not last
    ]
    made = check.births.site(waited[0]) if waited else None
    detail = "DistributedDataParallel waited for gradients that backward did not give."
    claim = check.claim(Cause.DDP_WAITED, detail, made, tensors=waited, origin=made)
    return claim.with_places(backward=last.site if last else None)


def cause(check: Check, text: str, site: Site) -> Claim | None:
    if "finished reduction" in text:
        return _waited(check)
    known = (each for pattern, each in _BY_MESSAGE.items() if re.search(pattern, text))
    return next((check.claim(found, detail, site) for found, detail in known), None)
