"""The operations that differ between training and evaluation: dropout and batch normalisation."""

from __future__ import annotations

import functools
import re
from typing import Any, NamedTuple

RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")
ATTENTION = ("scaled_dot_product_attention", "multi_head_attention_forward")
_DROPOUT = re.compile(r"(feature_)?(alpha_)?dropout(\dd)?_?")
_STATISTICS, _AFFINE = ("running_mean", "running_var"), ("weight", "bias")
_OF_FUNCTIONAL = ("input", *_STATISTICS, *_AFFINE, "training", "momentum", "eps")
_OF_TORCH = ("input", *_AFFINE, *_STATISTICS, "training", "momentum", "eps")


class Dropout(NamedTuple):
    """The dropout of one call."""

    where: int | str
    """The position or the keyword of its rate."""
    is_on: bool


@functools.lru_cache(maxsize=None)
def _may_drop(name: str) -> bool:
    return name in RECURRENT or name in ATTENTION or bool(_DROPOUT.fullmatch(name))


def dropout_of(name: str, args: Any, kwargs: Any) -> Dropout | None:
    """None if the call has no dropout, or its rate is 0."""
    if not _may_drop(name):
        return None
    given: list[tuple[Any, Any]] = [
        (n, each) for n, each in enumerate(args) if isinstance(each, float)
    ]
    given += [(key, kwargs[key]) for key in ("p", "dropout_p") if key in kwargs]
    where, rate = given[0] if given else (0, 0)
    if not rate or (name in RECURRENT and args[where - 1] == 1):
        return None
    switches = [each for each in args[where:] if type(each) is bool] if type(where) is int else []
    switches = [kwargs[key] for key in ("training", "train") if key in kwargs] + switches
    return Dropout(where, name == ATTENTION[0] or next(iter(switches), True))


def norm_arguments(args: Any, kwargs: Any) -> dict[str, Any]:
    """The arguments of `batch_norm` or `instance_norm` by name. `torch` and `F` differ in order."""
    named = dict(zip(_OF_TORCH if len(args) > 5 else _OF_FUNCTIONAL, args), **kwargs)
    named["training"] = named.pop("use_input_stats", named.get("training", True))
    return named
