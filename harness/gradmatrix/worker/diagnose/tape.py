"""Following the forward pass: which line makes each node, what it saves, and what is written."""

from __future__ import annotations

import itertools
import weakref
from contextlib import nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Callable, ContextManager

import torch
from torch import Tensor

from gradmatrix.worker.compiled.account import INSIDE
from gradmatrix.worker.diagnose import memory, operations, records, sites, source, writes
from gradmatrix.worker.diagnose.aliases import Aliases
from gradmatrix.worker.diagnose.births import Births
from gradmatrix.worker.diagnose.check import Audience
from gradmatrix.worker.diagnose.operations import Operation
from gradmatrix.worker.diagnose.records import Keeper, Record, Saved
from gradmatrix.worker.diagnose.sites import Site
from gradmatrix.worker.diagnose.supervisor import Supervisor
from gradmatrix.worker.diagnose.thread_state import Segment, ThreadState
from gradmatrix.worker.observe import captures, graph, steps
from gradmatrix.worker.observe.tensors import tensors_in
from gradmatrix.worker.script.unchecked import Part

if TYPE_CHECKING:
    from gradmatrix.worker.diagnose.facts import Facts

ON_CTX = "_gradmatrix_kept"
UNSEEN_WRITE = "unseen"

_SHOWS_SAVED = operations.release() >= (1, 10)
_SHARING = ("numpy", "__array__", "from_numpy", "frombuffer")
_is_transforming = getattr(torch._C, "_are_functorch_transforms_active", lambda: False)


@dataclass
class _Write:
    """An operation's write, and the saved tensors that share its memory."""

    targets: list[Tensor]
    waiting: list[Saved]
    site: Site | None = None


def _plainly(operation: Operation, function: Any, _: Any) -> Any:
    return function(*operation.args, **operation.kwargs)


class Tape:
    """Runs each of the script's operations, and notes what it adds to a graph or writes to."""

    facts: Facts
    """It is told of each operation, after the tape has taken its own notes."""

    def __init__(self, supervisor: Supervisor) -> None:
        self.supervisor, self.bits, self.births = supervisor, records.Bits(), Births()
        self.checks = Audience()
        self.caller: Callable[[Operation, Any, Any], Any] = _plainly
        self.untapped: Callable[[], ContextManager[object]] = nullcontext
        """Inside it, torch is as it would be with no watch."""
        self.here = ThreadState()
        self.here.watched = True
        self.retired = False
        """Whether wrappers do nothing, as after the watch and in a DataLoader's workers."""
        self.clock = itertools.count()
        self.index = records.Index()
        self.aliases = Aliases(supervisor, self.is_idle)
        self.has_packed = False
        self.updates: dict[int, tuple[int, Site | None]] = {}
        """The time and the site of the last write to each parameter, by storage."""

    def is_idle(self) -> bool:
        return self.here.busy or self.retired or not self.here.watched or bool(captures.under_way)

    def run(self, name: str, function: Any, args: Any, kwargs: Any, cls: Any = None) -> Any:
        """Call it, and take notes.

        `cls` is the custom Function that it applies. The operations inside one are watched too.
        """
        operation = Operation(name, args, kwargs, None if cls else function)
        if self.here.recomputing and cls is None:
            return self.caller(operation, function, None)
        if self.is_idle() or (self.here.stepping and not torch.is_grad_enabled()):
            return function(*args, **kwargs)
        steps.wait_for_replays()
        guarded = self.supervisor.guarded
        try:
            self.here.busy = True
            write = guarded(self._before, operation)
            self.here.busy = cls is None
            try:
                # A check on another thread that read this `.grad` just then would crash torch.
                sets_grad = name == operations.SET_GRAD
                with self.supervisor.lock if sets_grad else nullcontext():
                    result = self.caller(operation, function, cls)
            except (RuntimeError, TypeError) as error:
                self.here.busy = True
                guarded(self.checks.failed, operation, error)
                raise
            self.here.busy = True
            guarded(self._after, operation, write, result)
            return result
        finally:
            self.here.busy = False

    def glance(self, name: str, function: Any, args: Any, kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        if not self.is_idle() and not (self.here.stepping and not torch.is_grad_enabled()):
            self.aside(self.facts.glanced, name, args[0], result)
        return result

    def aside(self, function: Callable[..., Any], *args: Any) -> Any:
        """Run the watcher's own code, unwatched."""
        was, self.here.busy = self.here.busy, True
        try:
            return self.supervisor.guarded(function, *args)
        finally:
            self.here.busy = was

    def _before(self, operation: Operation) -> _Write | None:
        targets = operation.targets()
        if not targets:
            return None
        keys = [memory.key(target) for target in targets]
        write = _Write(targets, writes.before(self.index, keys))
        if write.waiting or any(key in self.updates for key in keys):
            write.site = self.here.stepping or sites.capture(operation.name)
            for key in keys:
                if key in self.updates:
                    self.updates[key] = (next(self.clock), write.site)
        for segment in self.here.segments:
            segment.made.update(keys)
        self.facts.writing(operation, targets)
        return write

    def _after(self, operation: Operation, write: _Write | None, result: Any) -> None:
        name, args = operation.name, operation.args
        if write and write.site:
            if name == operations.SET_DATA:
                writes.reassigned(self.index, write.waiting, args[0])
            writes.after(write.waiting, write.site)
        if name in _SHARING or name in ("as_tensor", "asarray"):
            self._share(operation, result)
        elif name == "detach" and args and args[0].requires_grad and not args[0].is_leaf:
            record = records.record_of(args[0].grad_fn)
            if record is not None:
                record.detached = True
        if torch._C._get_tracing_state():
            return
        results = tensors_in([args[0] if name == "__setitem__" else result])
        if _is_transforming():
            if results:
                self.supervisor.note("The inside of torch.func transforms.")
            return
        inputs, targets = operation.inputs(), write.targets if write else []
        if results and self.here.segments:
            self._read_in_segment(operation, results)
        if torch.is_grad_enabled() and any(t.requires_grad for t in results):
            in_place = bool(targets) and targets[0] is results[0]
            self._record(operation, inputs, results, in_place)
        self.facts.ran(operation, inputs, targets, results)

    def _share(self, operation: Operation, result: Any) -> None:
        if isinstance(result, Tensor):
            if operation.name in _SHARING or any(hasattr(a, "ctypes") for a in operation.args[:1]):
                self.aliases.share(memory.key(result))
        elif operation.name in _SHARING:
            key = memory.key(operation.args[0])
            self.aliases.share(key)
            for saved in self.index.on(key):
                self.aliases.follow(saved)

    def save(
        self, tensor: Tensor, shown: Tensor, site: Site, keeper: Keeper, matters: bool, role: str
    ) -> Saved:
        key, alias = memory.key(tensor), tensor.detach()
        base = shown if shown._base is None or not shown._base.is_leaf else shown._base
        named = base if base.numel() == shown.numel() else shown
        saved = Saved(
            alias,
            key,
            alias._version,
            site,
            keeper,
            matters,
            weakref.ref(named),
            memory.shape(named),
            role,
        )
        saved.follows_data = tensor is named and (_SHOWS_SAVED or keeper is not Keeper.AUTOGRAD)
        previous = self.index.latest(key) if key else None
        if previous and previous.write is None and previous.is_recounted():
            # Written from C++, as by DistributedDataParallel. This use is the first sign of it.
            noticed = site._replace(operation=UNSEEN_WRITE)
            for earlier in self.index.on(key):
                if earlier.write is None and earlier.is_recounted():
                    earlier.write = noticed
        self.index.add(saved)
        if self.aliases.is_shared(shown, key):
            self.aliases.follow(saved)
        return saved

    def _read_in_segment(self, operation: Operation, results: list[Tensor]) -> None:
        inputs = {memory.key(t): t for t in operation.inputs()}
        fresh = {memory.key(t) for t in results} - set(inputs)
        for segment in self.here.segments:
            segment.made |= fresh
        if not (fresh or operation.targets()) or not operation.reads_values():
            return
        segment = self.here.segments[-1]
        for key, tensor in inputs.items():
            if key and key not in segment.made and not getattr(tensor, "is_inference", bool)():
                region = memory.region(tensor)
                if region not in segment.read:
                    site = sites.capture(operation.name)
                    segment.read[region] = self.save(
                        tensor, tensor, site, Keeper.CHECKPOINT, True, "an input"
                    )

    def close_segment(self, segment: Segment) -> None:
        """What a segment writes itself, such as running statistics, it is expected to write."""
        read = [saved for saved in segment.read.values() if saved.key not in segment.made]
        for record in segment.records:
            record.recomputed = read

    def _record(
        self, operation: Operation, inputs: list[Tensor], results: list[Tensor], in_place: bool
    ) -> None:
        made = [t for t in results if in_place or all(t is not given for given in inputs)]
        if not made:
            return
        site = sites.capture(operation.name)
        self.adopt([t for t in inputs if t.requires_grad and all(t is not m for m in made)], site)
        nodes = self._new_nodes([t.grad_fn for t in made], site)
        packed, self.here.packed = self.here.packed, []
        if not nodes:
            return
        top = nodes[-1][1]
        top.shape = memory.shape(made[0])
        visible = {memory.key(t): (t, "the output") for t in made}
        visible.update((memory.key(t), (t, "an input")) for t in inputs if t is not made[0])
        unread = None

        def keep(record: Record, found: list[Tensor], keeper: Keeper, sure: bool = True) -> None:
            nonlocal unread
            record.has_buffers |= bool(found)
            for tensor in found:
                key = memory.key(tensor)
                # What the script cannot reach, it cannot write to.
                if key in visible:
                    if unread is None:
                        unread = {memory.key(t) for t in operation.unread()}
                    shown, role = visible[key]
                    shown = tensor if any(tensor is t for t in inputs) else shown
                    saved = self.save(tensor, shown, site, keeper, sure and key not in unread, role)
                    record.saved = [*record.saved, saved]

        for node, record in nodes:
            if hasattr(node, "__dict__"):
                self._read_ctx(node, record)
            elif _SHOWS_SAVED and not self.here.packing:
                keep(record, _saved_by(node), Keeper.AUTOGRAD)
        if self.here.packing:
            keep(top, packed, Keeper.HOOKS)
        elif not hasattr(nodes[-1][0], "__dict__"):
            hidden = [record for _, record in nodes if record.name == "CopySlices"]
            if hidden or not _SHOWS_SAVED:
                found, sure = operation.inferred(made, in_place)
                keep((hidden or [top])[-1], found, Keeper.AUTOGRAD, sure)

    def adopt(self, tensors: list[Tensor], site: Site) -> None:
        """Take in nodes that were made out of sight: as by TorchScript or by backward."""
        for node, record in self._new_nodes([t.grad_fn for t in tensors], site):
            if hasattr(node, "__dict__"):
                self._read_ctx(node, record)
            # Reading through a checkpoint's hook would run the segment again.
            elif _SHOWS_SAVED and not self.has_packed:
                found = _saved_by(node)
                record.has_buffers = bool(found)
                record.saved = [
                    self.save(t, t, site, Keeper.AUTOGRAD, False, "a value") for t in found
                ]

    def _read_ctx(self, ctx: Any, record: Record) -> None:
        kept = vars(ctx).pop(ON_CTX, {})
        backward = source.unwrapped(getattr(getattr(ctx, "_forward_cls", None), "backward", None))
        used = getattr(getattr(backward, "__code__", None), "co_names", ())
        found = []
        for name, (site, aliases) in kept.items():
            if name == "to_save":
                record.has_buffers = True
                for alias, original in () if self.here.packing else aliases:
                    shown = memory.follow(original)
                    tensor = alias if shown is None else shown
                    found.append(self.save(tensor, tensor, site, Keeper.AUTOGRAD, True, "a value"))
            elif name in used:
                for tensor in tensors_in([getattr(ctx, name, None)]):
                    found.append(self.save(tensor, tensor, site, Keeper.CTX, True, f"ctx.{name}"))
        compiled = record.name.startswith("CompiledFunction")
        if compiled:
            self.supervisor.miss(Part(INSIDE, *next(iter(record.site.lines), ())))
        if compiled and not kept and not self.has_packed:
            record.has_buffers = True
            for tensor in tensors_in(ctx.saved_tensors):
                found.append(
                    self.save(tensor, tensor, record.site, Keeper.AUTOGRAD, False, "a value")
                )
        record.saved = found

    def _new_nodes(self, roots: list[Any], site: Site) -> list[tuple[Any, Record]]:
        """Give a record to each node that has none, parents first."""
        found = []
        waiting = [node for node in roots if node is not None]
        while waiting:
            node = waiting.pop()
            if records.record_of(node) is not None:
                continue
            parents, unknown, leaves = [], [], []
            for parent in graph.parents(node):
                if graph.is_leaf(parent):
                    leaves.append(parent.variable)
                elif known := records.record_of(parent):
                    parents.append(known)
                else:
                    unknown.append(parent)
            if unknown:
                waiting += [node, *unknown]
                continue
            keys = [memory.key(leaf) for leaf in leaves]
            for key in keys:
                self.updates.setdefault(key, (-1, None))
            record = Record(next(self.clock), site, type(node).__name__, parents, keys)
            for known in parents:
                record.sources |= known.sources
            for leaf in leaves:
                record.sources |= self.bits.of(leaf)
            records.attach(node, record)
            self.checks.node_made(record)
            for segment in self.here.segments[-1:]:
                segment.records.append(record)
                record.checkpoint = (segment.made, segment.count())
            found.append((node, record))
        return found

    def stepped(self, parameters: list[Tensor], waiting: list[Saved], site: Site) -> None:
        """An optimizer has written to those of its parameters that had a gradient."""
        writes.after(waiting, site)
        update = (next(self.clock), site)
        for parameter in parameters:
            if parameter.grad is not None:
                self.updates[memory.key(parameter)] = update

    def update_since(self, record: Record) -> Site | None:
        """The line that has changed one of the node's own parameters since it was made."""
        writes = (self.updates[key] for key in record.leaves)
        return next((site for time, site in writes if time > record.time), None)


def _saved_by(node: Any) -> list[Tensor]:
    found = []
    for slot in records.slots(node):
        try:
            found += tensors_in([getattr(node, slot)])
        except RuntimeError:  # freed or overwritten already, which backward will say
            continue
    return found
