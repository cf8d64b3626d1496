"""No graph, or part of one, is carried into a later backward call."""

from __future__ import annotations

from typing import ClassVar

from gradmatrix.worker.diagnose import operations
from gradmatrix.worker.diagnose.check import Backward, Check, Concern
from gradmatrix.worker.diagnose.claims import Causes, Claim
from gradmatrix.worker.diagnose.findings import Subject, Wording
from gradmatrix.worker.diagnose.records import VIEW, Record
from gradmatrix.worker.diagnose.sites import Site
from gradmatrix.worker.diagnose.survey import Damage, Survey
from gradmatrix.worker.diagnose.tape import Tape

_CASTS = ("to", "type", "type_as", "cuda", "cpu", "half", "bfloat16", "float", "double")


class Cause(Causes):
    """The ways in which a backward call comes to run the nodes of an earlier one."""

    FREED = (
        "freed",
        "carried_loss",
        "Cut the graph where it is carried: `.detach()` a state, keep a total as `.item()`, clear "
        "a list, or compute the value inside the loop. `retain_graph=True` only hides this.",
    )
    SHARED = (
        "shared",
        "encoder_decoder_two_steps",
        "The earlier backward call freed a part of the graph that this one needs. If this loss "
        "should not train that part, `.detach()` the shared value. If it should, add the two "
        "losses and call backward once.",
    )
    RETAINED = (
        "retained",
        "rnn_hidden_not_detached",
        "Cut the graph where it is carried: `.detach()` a state, clear a list after each update, "
        "or compute the value inside the loop. Then remove `retain_graph=True`.",
    )
    REPLAYED = (
        "replayed",
        "replayed_log_probs",
        "The value came from weights that have since been updated. Compute it again in each step, "
        "and remove `retain_graph=True`.",
    )
    AUTOCAST = (
        "autocast",
        "autocast_stale_weight",
        "autocast keeps its copies of the weights until its outermost block ends. Put only the "
        "forward pass and the loss of one step in the block.",
    )


_LOOK_FIRST = {
    Cause.FREED: ("carried", "saved"),
    Cause.SHARED: ("carried", "earlier_backward", "mutated", "saved"),
    Cause.RETAINED: ("carried", "saved"),
    Cause.REPLAYED: ("saved",),
    Cause.AUTOCAST: ("saved",),
}
"""For each cause, the places of which the first that is known is the line to look at."""


def _carrier(survey: Survey, old: Record) -> Site | None:
    """The line where this call's new graph took hold of the old one."""
    leading = {old}
    for record in reversed(survey.records):
        if not leading.isdisjoint(record.parents):
            if record not in survey.earlier:
                return record.site
            leading.add(record)
    return None


def _carried_cause(survey: Survey, old: Record) -> Cause:
    """Carried along from step to step, or made once and used in each."""
    if old.name.startswith("ToCopy") and old.site.operation not in _CASTS and old.leaves:
        return Cause.AUTOCAST
    if survey.earlier[old].frees:
        return Cause.FREED
    fresh = [record for record in survey.records if record not in survey.earlier]
    return Cause.RETAINED if any(record.leaves for record in fresh) else Cause.REPLAYED


def _made_once(survey: Survey, old: Record) -> Site | None:
    """The old node's line, if that has not run again and so belongs inside the loop."""
    again = any(r.site.lines == old.site.lines for r in survey.records if r not in survey.earlier)
    return None if again or not survey.is_repeat(old) else old.site


def _outdated(tape: Tape, survey: Survey) -> tuple[Record, Site] | None:
    """An earlier step's node whose value came from parameters that have moved since.

    A view of a parameter is not one, since it moves with the parameter.
    """
    updates: dict[Record, Site] = {}
    for record in reversed(survey.records):
        if survey.is_repeat(record):
            inherited = (updates[parent] for parent in record.parents if parent in updates)
            update = tape.update_since(record) or next(inherited, None)
            if update is not None and VIEW.fullmatch(record.name):
                updates[record] = update
            elif update is not None:
                # Finite differences, as in `gradcheck`, move a value and then put it back.
                trains = update.lines != survey.call.site.lines and _carrier(survey, record)
                return (record, update) if trains or update.operation == operations.STEP else None
    return None


class GraphCarried(Check):
    """Finds the nodes that an earlier call ran, and the line that built on them again."""

    concern = Concern.GRAPH
    wording = Wording(
        "A graph was carried into a later backward call",
        "graphs that are carried over",
        labels={"saved": "made"},
    )
    planted: ClassVar = {
        "Graphs carried from step to step": """
            optimizer, once = SGD([weight], lr=0.1), weight + 1
            for _ in range(2):
                optimizer.zero_grad()
                backward((once + weight).sum(), retain_graph=True)
                optimizer.step()
        """
    }

    def after_backward(self, backward: Backward) -> None:
        survey, site = backward.survey, backward.site
        if survey.freed:
            freed = [record for record, call in survey.earlier.items() if call.frees]
            if old := max(freed, key=lambda record: record.has_buffers, default=None):
                self._report(survey, old, None)
            else:
                claim = self.claim(Cause.FREED, "", site, error=survey.freed, backward=site)
                self.claims.add(site.lines, claim)
        elif survey.damage:
            for damage in survey.damage:
                if damage.carried:
                    self._report(survey, damage.carried, damage.saved.write, damage)
        elif survey.earlier and (outdated := _outdated(self.facts.tape, survey)):
            self._report(survey, *outdated)

    def _report(
        self, survey: Survey, old: Record, write: Site | None, damage: Damage | None = None
    ) -> None:
        carrier, repeat = _carrier(survey, old), survey.is_repeat(old)
        cause = _carried_cause(survey, old) if repeat else Cause.SHARED
        places = dict.fromkeys(_LOOK_FIRST[cause])
        places.update(
            carried=carrier,
            saved=damage.saved.site if damage else old.site,
            backward=survey.call.site,
            mutated=write,
            earlier_backward=None if repeat else survey.earlier[old].site,
        )
        claim = Claim(self.kind, cause, "", _made_once(survey, old), places)
        line, names = (carrier or survey.call.site).lines[:1], self.facts.supervisor.names
        if damage:
            # This says all that the report of the same graph one step earlier did.
            self.claims.pop(line, None)
            claim = claim._replace(error=damage.error, subjects=damage.subjects)
            self.claims.add(damage.line, claim, names)
        else:
            output = Subject(f"the output of {old.site.operation}", old.shape)
            claim = claim._replace(error=survey.freed, subjects=lambda _: [output])
            self.claims.add(line, claim, names)
