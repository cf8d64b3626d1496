"""What happens in each of the two runs."""

from __future__ import annotations

import collections
import pickle
import re
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Hashable

import torch
from torch import Tensor
from torch.utils.data import dataloader

from gradmatrix.worker.compare.layout import Settings
from gradmatrix.worker.compare.regrouping import origins
from gradmatrix.worker.compare.regrouping.dealing import Group, Refusal, Source, dealt
from gradmatrix.worker.observe import layers, modes, places, regions, stand_ins, wrappers
from gradmatrix.worker.observe.patches import replace
from gradmatrix.worker.observe.tensors import mapped, tensors_in

_SCALING = ("mul", "__mul__", "__rmul__", "div", "__truediv__", "true_divide")
_MOVED = (
    "A sample's output changed with its group. Either the first dimension of the batch does not "
    "count its samples, or the model lets samples see one another."
)
_UNMOVED = (
    "The gradients differ, but the loss is weighted by numbers that did not move with the samples, "
    "such as lengths that are kept in a list. Take them from the batch, or use a DataLoader."
)


def _as_in_evaluation(name: str, args: Any, kwargs: Any) -> tuple[Any, Any]:
    """Dropout and BatchNorm rightly depend on the groups, so both runs go without them."""
    dropout = layers.dropout_of(name, args, kwargs)
    if dropout and isinstance(dropout.where, int):
        return (*args[: dropout.where], 0.0, *args[dropout.where + 1 :]), kwargs
    if dropout:
        return args, {**kwargs, dropout.where: 0.0}
    if name == "batch_norm" and kwargs.get("training") and args[1] is not None:
        return args, {**kwargs, "training": False}
    return args, kwargs


def _ranks() -> int:
    group = torch.distributed
    return group.get_world_size() if group.is_available() and group.is_initialized() else 1


def _line() -> Hashable:
    return tuple((Path(f.f_code.co_filename).name, f.f_lineno) for f in places.user_frames())[:1]


def _rows(output: Tensor | None, size: int) -> list[tuple[float, float]] | None:
    if output is None or not size or len(output) % size:
        return None
    rows = output.cpu().double().reshape(size, -1)
    signs = torch.arange(1, rows.shape[1] + 1, device="cpu").double().sin()
    return list(zip(rows.norm(dim=1).tolist(), (rows @ signs).tolist()))


class Regrouping:
    """Both runs are compared up to the first step that has several micro-batches or ranks."""

    def __init__(self, settings: Settings, process: str) -> None:
        """`settings` are those of the first process, in whose folder all ranks save groups."""
        self.settings, self.process = settings, process
        self.origins = origins.Origins()
        self.counts: collections.Counter[Hashable] = collections.Counter()
        self.passes: list[tuple[Group, list[origins.Node], Tensor | None]] = []
        self.used: list[origins.Node] = []
        self.output: Tensor | None = None
        self.factors: list[float] = []
        self.is_done = self.in_loader = False
        self.refusal = self.doubt = ""
        """Why nothing was compared, and why a difference would not count."""
        self.expected: list[Group] = []
        self.dealt: dict[Hashable, Any] = {}

    def install(self, undo: ExitStack) -> None:
        try:
            if not wrappers.HAS_MODES:
                raise Refusal("This needs torch 1.13 or later.")
            lead = self.settings.lead
            saved = sorted(Path(lead).glob("groups-*")) if lead and self.settings.altered else []
            groups = [each for path in saved for each in pickle.loads(path.read_bytes())]
            self.expected = dealt(groups) if groups else []
        except Refusal as why:
            self.refusal, self.is_done = f"The samples of a step cannot be dealt anew. {why}", True
            return
        self.dealt = {each.key: each.rows for group in self.expected for each in group.sources}
        modes.install(undo, modes.mode_of(self._operation))
        regions.install(undo, lambda region, args, kwargs: region.plain(*args, **kwargs))
        stand_ins.install(torch, "from_numpy", lambda make, *args: self._operation(make, args, {}))
        start, fetch = dataloader.DataLoader.__iter__, dataloader._BaseDataLoaderIter.__next__

        def __iter__(loader: Any) -> Any:
            # Only in this process can the samples be seen before they are collated.
            loader.num_workers = loader.timeout = 0
            return start(loader)

        replace(undo, dataloader.DataLoader, "__iter__", __iter__)
        replace(undo, dataloader._BaseDataLoaderIter, "__next__", lambda it: self._fetch(fetch, it))

    def _key(self, name: str) -> Hashable:
        place = (self.process, _line(), name)
        self.counts[place] += 1
        return place, self.counts[place]

    def _fetch(self, original: Any, iterator: Any) -> Any:
        fetcher: Any = getattr(iterator, "_dataset_fetcher", None)
        if self.is_done or self.in_loader or not getattr(fetcher, "auto_collation", False):
            return original(iterator)
        key, collate = self._key("loader"), fetcher.collate_fn
        taken: list[bytes] = []

        def collated(samples: Any) -> Any:
            samples = list(map(pickle.loads, self.dealt[key])) if key in self.dealt else samples
            # A row of a data set is a view, whose pickle would hold all of it.
            taken.extend(pickle.dumps(mapped(sample, Tensor, torch.clone)) for sample in samples)
            return collate(samples)

        self.in_loader, fetcher.collate_fn = True, collated
        try:
            batch = original(iterator)
            self.origins.loaded(Source(key, taken), batch)
            return batch
        finally:
            self.in_loader, fetcher.collate_fn = False, collate

    def _operation(self, function: Any, args: Any, kwargs: Any) -> Any:
        name = getattr(function, "__name__", "")
        if self.is_done or self.in_loader or name in wrappers.INQUIRIES or not stand_ins.watching():
            return function(*args, **kwargs)
        args, kwargs = _as_in_evaluation(name, args, kwargs)
        inputs = tensors_in((*args, *kwargs.values()))
        with stand_ins.paused():
            if inputs and (name in origins.OVERWRITING or re.search("[^_]_$", name)):
                self.origins.writing(inputs[0])
        result = function(*args, **kwargs)
        with stand_ins.paused():
            made = inputs[:1] if result is None else tensors_in([result])
            if any(t.requires_grad for t in made):
                if any(t.grad_fn is not None for t in (*made, *inputs[:1])):
                    self.used += self.origins.of(inputs)
                if name in _SCALING and result.numel() == 1:
                    self.factors += [float(each) for each in args if isinstance(each, (int, float))]
                return result
            key = self._key(name)
            result = self._dealt(key, inputs[0] if name in origins.OVERWRITING else None, result)
            self.origins.made(key, name, inputs, result)
            return result

    def _dealt(self, key: Hashable, target: Tensor | None, result: Any) -> Any:
        def other(n: int, own: Any) -> Any:
            return torch.stack(self.dealt[key, n]).to(own.device) if (key, n) in self.dealt else own

        if target is not None:
            if (key, 0) in self.dealt:
                origins.whole_of(target).copy_(other(0, target))
            return result
        if type(result) in (tuple, list):
            return type(result)(other(n, each) for n, each in enumerate(result))
        return other(0, result)

    def model_returned(self, output: Any) -> None:
        found = [t for t in tensors_in([output], 3) if t.requires_grad and t.dim()]
        self.output = found[0].detach() if found and not self.is_done else self.output

    def backward(self) -> None:
        """One micro-batch is over."""
        if not self.is_done:
            group = Group(self.process, _line(), self.factors, None)
            self.passes.append((group, self.used, self.output))
        self.used, self.output, self.factors = [], None, []

    def stepped(self) -> None:
        passes, self.passes = self.passes, []
        if self.is_done or len(passes) * _ranks() < 2:
            return
        self.is_done = True
        for group, used, output in passes:
            others = [each[1] for each in passes if each[0] is not group]
            group.sources, group.others = origins.sources_of(used, others)
            # A DataLoader's samples are dealt whole, and may then be padded otherwise.
            if group.sources and torch.is_tensor(group.sources[0].rows[0]):
                group.outputs = _rows(output, group.size)
        groups = [group for group, _, _ in passes]
        if self.settings.lead is None:
            Path(self.settings.out, f"groups-{self.process}").write_bytes(pickle.dumps(groups))
        pairs = list(zip(groups, (each for each in self.expected if each.process == self.process)))
        if not all(got.has_outputs_of(due) for got, due in pairs):
            self.refusal = _MOVED
        is_weighted = len({tuple(each.factors) for each in self.expected}) > 1
        if is_weighted and all(got.factors == due.factors for got, due in pairs):
            self.doubt = _UNMOVED
