"""The list of modes. Needs no torch.

A mode is an entry here, and the module of the same name with the functions that its entry names.
`export` copies those functions into its scripts.
"""

from __future__ import annotations

from typing import Mapping, NamedTuple

EAGER = "eager"
"""The sweep's default. Its checks are those of `probes/plan.py`."""
TOO_SLOW = "it took more than"
"""How the reason begins for a form that is left out because compiling it ran out of time."""


class Check(NamedTuple):
    """One way to run a probe in a mode, and the situations in which it is tried."""

    words: str
    since: str
    """The first release that has it."""
    wrappers: tuple[str, ...]
    """Each is an expression that turns the function `{}` into one that runs in this mode."""
    situations: str = "ordinary"
    layouts: tuple[str, ...] = ("",)
    """The inputs are put through each of these in turn."""
    dtype: str = "float32"


class Mode(NamedTuple):
    """A way to run a call other than eagerly, such as compiled or under `vmap`, and its checks."""

    sign: str
    """A pattern of the project scan, for code that uses this mode."""
    checks: Mapping[str, Check]
    declines: str = ""
    """Matches the errors with which torch says that the mode does not take a call."""
    compiles: bool = False


_SAME_SIZES = (
    "ordinary bounds zeros zeros-in-first zeros-in-second zero-row hidden-row all-zeros ties "
    "identity infinities large small constant masked-row"
)
"""The situations that change only the values, so that one kernel serves them all."""
_COMPILES = "torch.compile | torch.nn.Module.compile"
_STATIC, _DYNAMIC = "torch.compile({}, dynamic=False)", "torch.compile({}, dynamic=True)"

MODES = {
    "compile": Mode(
        _COMPILES,
        {"compile": Check("the gradient under `torch.compile`", "2.0", (_STATIC,), _SAME_SIZES)},
        compiles=True,
    ),
    "programs": Mode(
        _COMPILES,
        {
            "static": Check("the compiled gradient", "2.0", (_STATIC,), "ordinary zeros ties"),
            "dynamic": Check(
                "the compiled gradient with dynamic shapes", "2.0", (_DYNAMIC,), "ordinary wide"
            ),
        },
        compiles=True,
    ),
    "vmap": Mode(
        "torch.func.vmap | torch.vmap",
        {
            "vmap": Check("`vmap` of the gradient", "2.0", ("per_sample({})",), "ordinary zeros"),
            "vmap-shared": Check(
                "`vmap` of the gradient over some of the inputs",
                "2.0",
                ("per_sample({}, slice(1))", "per_sample({}, slice(1, None))"),
            ),
        },
        r"[Vv]map|[Bb]atching rule|NYI",
    ),
    "checkpoint": Mode(
        "CHECKPOINT | torch.utils.checkpoint.checkpoint_sequential",
        {
            "checkpoint": Check("the gradient under a checkpoint", "1.11", ("checkpointed({})",)),
            # Before 1.6, one failed backward pass disables every later checkpoint of the process.
            "reentrant": Check(
                "the gradient under a reentrant checkpoint", "1.6", ("reentrant({})",)
            ),
        },
    ),
    "offload": Mode(
        "torch.autograd.graph.save_on_cpu | torch.autograd.graph.saved_tensors_hooks",
        {
            "offload": Check(
                "the gradient under `save_on_cpu`",
                "1.10",
                ("offloaded({})",),
                layouts=("", "transposed"),
            ),
            "saved-layout": Check(
                "the gradient when hooks give saved tensors other strides",
                "1.10",
                ("saved_as({}, transposed)",),
            ),
        },
    ),
    "autocast": Mode(
        "AUTOCAST",
        {
            "autocast": Check(
                "the gradient under autocast to bfloat16",
                "1.10",
                ("autocasting({})", "autocasting({}, 1)"),
                dtype="bfloat16",
            )
        },
    ),
}
NAMES = (EAGER, *MODES)


def mode_of(check: str) -> str:
    return next((name for name, mode in MODES.items() if check in mode.checks), EAGER)
