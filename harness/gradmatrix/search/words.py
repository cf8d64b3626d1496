"""Plain words as search terms, and whether they describe trouble with training at all."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from gradmatrix.search.index import Words

# What people write, and the word that stands for it in both the cases and the question.
SYNONYMS = [
    (
        r"can ?not|(?:wo|ca|do|does|did|is|are|was|were|has|have)n'?t|never|no|nothing|without",
        "not",
    ),
    (r"requires?[ _]grad", "requiresgrad"),
    (r"zero_grad", "zerograd"),
    (r"no_grad", "nograd"),
    (r"grads?|gradients?", "gradient"),
    (r"back[ -]?prop\w*", "backward"),
    (r"params?|parameters?|weights?", "weight"),
    (r"nans?|non-?finite", "nan"),
    (r"inf|infs|infinity|infinite", "inf nan"),
    (r"0(?:\.0+)?(?![.\d])|zeroes", "zero"),
    (r"null", "none"),
    (r"oom|out[ -]of[ -]memory", "memory oom"),
    (r"v?ram|rss", "memory"),
    (r"increas\w+|ris(?:e|es|ing)|climb\w*|grew|go(?:es|ing)? up|creep\w*|fills? up", "grow"),
    (r"leak\w*", "leak grow"),
    (r"decreas\w+|fall\w*|drop(?:s|ped|ping)?|go(?:es|ing)? down|improv\w+|converg\w+", "decrease"),
    (r"updat\w+|mov(?:e|es|ing)", "change"),
    (r"unchanged|constant|identical|flat|plateau\w*|stagna\w+|stall\w*|stuck", "same"),
    (r"blow\w* up|blew up|diverg(?:e|es|ed|ing)|explo(?:d\w+|sion)", "explode"),
    (r"differ\w*|mismatch\w*|inconsistent|discrepanc\w+|disagree\w*", "different"),
    (r"incorrect\w*|unexpected", "wrong"),
    (r"hangs?|hanging|hung|deadlock\w*|freezes", "hang"),
    (r"freez(?:e|ing)|froze", "frozen"),
    (r"iterations?|iters?|epochs?", "step"),
    (r"eval|evaluat\w+|validat\w+|val|testing|inference", "validation"),
    (r"fp16|half[ -]precision", "float16"),
    (r"bf16", "bfloat16"),
    (r"fp32|(?:full|single)[ -]precision", "float32"),
    (r"amp|mixed[ -]precision", "autocast"),
    (
        r"distributed ?data ?parallel|distributed|world[ _]size"
        r"|(?:multi|multiple|several|two|number of|\d+)[ -]?(?:gpus?|ranks?|nodes?)",
        "ddp",
    ),
    (r"sync\w*", "synchronise"),
    (r"(?:gradient|activation)[ _]checkpoint\w*|checkpointing|checkpointed", "recompute"),
    (r"in[ -]place", "inplace"),
    (r"batch[ _]?norm\w*", "batchnorm"),
    (r"layer[ _]?norm\w*", "layernorm"),
    (r"cross[ _-]?entropy\w*", "crossentropy"),
    (r"lr|learning[ _]rates?", "rate"),
    (r"regulari[sz]\w+", "regulariser"),
    (r"optimi[sz]ers?", "optimizer"),
    (r"net|networks?", "model"),
    (r"sdpa|mha|(?:scaled[ _]dot[ _]product|multi[ -]?head|flash)[ _-]?attention", "attention"),
    (r"wgan[ _-]?gp", "gan gradient penalty"),
    (r"retain[ _]graph", "retaingraph"),
    (r"resum\w+|restor\w+|reload\w*|continu\w+ (?:the )?(?:training|from)", "resume"),
    (r"more and more|ever more|keeps? (?:growing|getting bigger)", "grow"),
    (r"chance level|no better than chance|guessing", "random"),
    (r"fine[ -]?tun\w+|sft", "finetune"),
    (r"qlora|peft", "lora"),
    (r"pad|pads|padded", "padding"),
    (r"eos|end[ -]of[ -](?:sequence|sentence|text)", "eos"),
    (r"bce(?:loss)?", "binary crossentropy"),
    (r"bce_?with_?logits\w*", "binary crossentropy logits"),
    (r"mse_?loss", "mse loss"),
    (r"nll_?loss", "nll loss"),
    (r"(?:micro|sub)[ -]?batch(?:es)?", "accumulation batch"),
    (r"batch[ _]?sizes?|batched", "batchsize batch"),
    (r"bn", "batchnorm"),
    (r"acc", "accuracy"),
    (r"garbage|gibberish", "nonsense"),
    (r"fluctuat\w+|erratic\w*", "oscillate"),
    (r"barely|hardly", "not"),
]
_SYNONYMS = [(re.compile(rf"\b(?:{words})\b", re.ASCII), word) for words, word in SYNONYMS]
_WORD = re.compile(r"[a-z][a-z0-9]+")
_FILLER = re.compile(
    r"^(?:a[mnst]|about|al(?:so|though)|and|any|are|be(?:en|ing|cause|comes?|came)?|but|by|can|could|d(?:o|oes"
    r"|id)|even|for|from|g[eo]ts?|getting|giv\w+|ha(?:s|ve|d)|help|how|i[fnst]|into|its|just|keeps?"
    r"|m[ey]|o[fnr]|our|please|py(?:thon|torch)?|seems?|should|so|still|tha[nt]|the(?:re|n|y|m|ir"
    r"|se)?|this|though|to|torch|tr(?:y|ied|ying)|us(?:e|es|ed|ing)|ve|very|w(?:as|e|ere|ill|ith"
    r"|ould)|wh(?:at|en(?:ever)?|ich|ile|y)|you|your)$"
)
_OF_TRAINING = re.compile(
    r"\b(?:gradient|requiresgrad|loss\w*|nan|weight|backward|autograd|train\w*|learn\w*|memory"
    r"|optimizer|accuracy|hook\w*|derivatives?|hessian|jacobian|gradcheck|ddp|ranks?|inplace|rate"
    r"|scheduler|softmax|predict\w*|recompute|layers?|model|upgrad\w+|gan|divergence|generator|discriminator"
    r"|attention|autocast|b?float16|scaler|batchnorm|layernorm|dropout|retaingraph|resume|ema"
    r"|checkpoints?|compil(?:e|ed|ing)|inductor|transformers?|lstm|rnn|logits|crossentropy|fsdp2?"
    r"|zerograd|nograd|detach\w*|accumulat\w+|vmap|jvp|adamw?|sgd|finetun\w+|lora"
    r"|batchsize|embeddings?|positional|dataparallel|warmup)\b"
)
_OF_TROUBLE = re.compile(
    r"\b(?:not|none|nan|zeros?|grow\w*|oom|same|explode|different|wrong|hang|slow\w*|negative"
    r"|vanish\w*|twice|doubled?|missing|fail\w*|worse|error|oscillat\w+|huge|tiny|too|only|always"
    r"|jump\w*|spik\w+|collaps\w+|overflow\w*|underflow\w*|unstable|stop\w*|frozen|ignored?|low"
    r"|random|broke\w*|change\w*|smaller|larger|higher|lower|empty|false|hard|bad\w*|poor\w*)\b"
)
_VAGUE = re.compile(r"^(?:model|layers?)$")
"""Too little to make keywords a question about training, as in `save a model`."""
_SIGN = re.compile(r"^(?:nan|none|memori|hang|compil|autocast)$")
"""The stems that say what kind of trouble it is. A case whose symptoms lack one is another kind."""
_OTHER_KIND = 0.4
_FAMILIAR = 0.6
"""The share of its words that the cases must know, for a text to be about their subject."""
FEW = 4
"""An operator's name is taken as meant among this many words, whatever the others are."""
_NEAR = 2
_WHOLE = 0.6
"""What a case's whole text counts for, beside the one phrase of it that fits best."""


def plain(text: str) -> list[str]:
    text = text.lower()
    for pattern, word in _SYNONYMS:
        text = pattern.sub(word, text)
    return [word for word in _WORD.findall(text) if not _FILLER.match(word)]


def pairs(stems: Sequence[str]) -> Iterator[str]:
    """Words that stand near each other, in either order: `loss is NaN` and `NaN loss` agree."""
    for after, one in enumerate(stems, 1):
        for other in stems[after : after + _NEAR]:
            if one != other:
                yield f"{min(one, other)}_{max(one, other)}"


def training_terms(said: Sequence[str]) -> set[str]:
    """The words that by themselves make a text one about training."""
    return {word for word in said if _OF_TRAINING.search(word) and not _VAGUE.match(word)}


class Vocabulary:
    def __init__(self, words: Words) -> None:
        self.words = words
        self.stems = {form: stem for stem, forms in words.forms.items() for form in forms.split()}

    def _documents(self, term: str) -> Mapping[int, int]:
        found = self.words.weights.get(term, [])
        return dict(zip(found[::2], found[1::2], strict=True))

    def _phrases(self, stem: str) -> set[int]:
        return {n for n in self._documents(stem) if self.words.owners[n] != n}

    def scores(self, said: Sequence[str]) -> dict[int, float]:
        """For each cause that has any of the words, by its position."""
        stems = [self.stems[word] for word in said if word in self.stems]
        totals: dict[int, int] = defaultdict(int)
        for term in {*stems, *pairs(stems)}:
            for document, weight in self._documents(term).items():
                totals[document] += weight
        best: dict[int, int] = defaultdict(int)
        for document, total in totals.items():
            cause = self.words.owners[document]
            best[cause] = max(best[cause], 0 if document == cause else total)
        had = Counter(document for stem in set(stems) for document in self._documents(stem))
        found = {
            cause: (top + _WHOLE * totals.get(cause, 0)) / 100 * had[cause] / len(set(stems))
            for cause, top in best.items()
        }
        for sign in filter(_SIGN.match, set(stems)):
            showing = {self.words.owners[n] for n in self._phrases(sign)}
            found = {n: score * (1 if n in showing else _OTHER_KIND) for n, score in found.items()}
        return found

    def _is_familiar(self, word: str) -> bool:
        """A word that only one lesson mentions in passing says nothing of the subject."""
        return len(self._documents(self.stems.get(word, ""))) > 1

    def is_symptom(self, said: Sequence[str]) -> bool:
        """Whether it is about training: in words that the cases have, or by several terms."""
        text, known = " ".join(said), sum(map(self._is_familiar, said))
        terms, has_trouble = training_terms(said), bool(_OF_TROUBLE.search(text))
        if known >= _FAMILIAR * len(said):
            return bool(terms) or (has_trouble and bool(_OF_TRAINING.search(text)))
        return has_trouble and len(terms) > 1

    def is_phrase(self, said: Sequence[str]) -> bool:
        """Whether one title or symptom has every word, as with `gradient accumulation`."""
        having = [self._phrases(self.stems.get(word, "")) for word in said]
        return bool(having and set.intersection(*having))
