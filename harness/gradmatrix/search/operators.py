"""The operators of the sweep that a text names."""

from __future__ import annotations

import re
from collections.abc import Sequence

from gradmatrix.search.index import Operator

_MOST = 3
_NAME = re.compile(r"\b((?:torch|nn|F|linalg|fft|special|optim)\.)?([A-Za-z]\w*)\b(?!\.\w)")
_NODE_ENDING = re.compile(r"Backward\d*$")
_EVERYDAY = re.compile(
    r"^(?:add|angle|bilinear|block|cat|chunk|clip|clone|contiguous|copy|cross|detach|diff|dist|div"
    r"|divide|dot|double|expand|fill|fix|flip|float|fold|gather|gradient|half|identity|imag|index"
    r"|inner|inverse|linear|log|max|maximum|mean|median|min|minimum|mode|multiply|narrow|negative"
    r"|norm|normal|normalize|outer|pad|positive|put|real|remainder|repeat|roll|round|select|sign"
    r"|solve|sort|split|square|stack|sub|subtract|sum|t|take|threshold|tile|to|trace|transformer"
    r"|type|var|view|where|zero)$"
)
"""Names that a sentence has without meaning the operator."""


SHORT_NAMES = {
    "sdpa": "scaleddotproductattention",
    "flashattention": "scaleddotproductattention",
    "mha": "multiheadattention",
    "bce": "binarycrossentropy",
    "ctc": "ctcloss",
    "nll": "nllloss",
    "mse": "mseloss",
    "kldivergence": "kldiv",
    "convolution": "conv2d",
    "conv": "conv2d",
    "maxpool": "maxpool2d",
    "avgpool": "avgpool2d",
    "swish": "silu",
}
"""What people call an operator, as `spelled` gives it, and its own name."""
_LONGEST = 4
"""The most words that a name is written in, as in `scaled dot product attention`."""


def spelled(name: str) -> str:
    """`F.layer_norm`, `LayerNorm` and `LayerNormBackward0` are one name."""
    return _NODE_ENDING.sub("", name.rpartition(".")[2]).replace("_", "").lower()


def named(text: str, operators: Sequence[Operator]) -> list[Operator]:
    """In the order of the text. Of several with one name, the one with the longest history."""
    by_name: dict[str, Operator] = {}
    for each in sorted(operators, key=lambda each: -len(each.history)):
        by_name.setdefault(spelled(each.operator), each)
    by_name |= {short: by_name[name] for short, name in SHORT_NAMES.items() if name in by_name}
    written, found, start = _NAME.findall(text), {}, 0
    while start < len(written):
        runs = (written[start : start + count] for count in range(_LONGEST, 0, -1))
        names = ((len(run), spelled("".join(word for _, word in run))) for run in runs)
        count, name = next((each for each in names if each[1] in by_name), (1, ""))
        if name and (written[start][0] or len(written) == 1 or not _EVERYDAY.match(name)):
            found[by_name[name].operator] = by_name[name]
        start += count
    return list(found.values())[:_MOST]
