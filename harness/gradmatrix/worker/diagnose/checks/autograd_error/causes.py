"""The causes of autograd's errors, and the words by which its messages are known."""

from __future__ import annotations

import re

from gradmatrix.worker.diagnose.claims import Causes

OF_AUTOGRAD = re.compile(
    r"requires?[ _]grad|grad_fn|autograd|gradient|differentia|\bleaf\b|\bbackward"
    r"|[Ii]nference (tensor|mode)"
    r"|unscale_|inf checks|[Gg]rad[Ss]caler|view was created|is a view and|\bgrad\b|derivative"
)


class Cause(Causes):
    """The causes that show only as an error."""

    CONSTANT = (
        "constant",
        "empty_batch_constant",
        "Nothing that needs a gradient took part in this value. Compute it from the model's "
        "output. For an empty batch, skip the step or return `output.sum() * 0`.",
    )
    INFERENCE_TENSOR = (
        "inference-tensor",
        "inference_tensor_cache",
        "Make this tensor under `torch.no_grad()` and not `inference_mode`, or `.clone()` it "
        "outside.",
    )
    TO_NUMPY = (
        "to-numpy",
        "numpy_on_logged_loss",
        "To log or plot it, keep `.item()` or `.detach().cpu()` of it. If it is part of the loss, "
        "compute with torch: a detached value trains nothing.",
    )
    KEPT_RESULT = (
        "kept-result",
        "deepcopy_cached_output",
        "Keep `.detach()` of this value on the module, or copy the model's `state_dict()`.",
    )
    LEAF_WRITE = (
        "leaf-write",
        "leaf_updated_in_place",
        "To set or update a weight, do it under `torch.no_grad()`. In a forward pass, use the "
        "out-of-place form or write to a `.clone()`.",
    )
    VIEW_WRITE = (
        "view-write",
        "chunk_inplace",
        "Use the out-of-place form, or write to a `.clone()` of the view.",
    )
    NOT_SCALAR = (
        "not-scalar",
        "backward_on_vector",
        "Reduce the loss with `.mean()` or `.sum()` before backward, or pass the gradient of each "
        "element.",
    )
    NOT_IN_GRAPH = (
        "not-in-graph",
        "grad_wrt_copy",
        "Ask about the very tensor that the output was computed from, not a copy or a slice, and "
        "set `requires_grad` before the forward pass. `allow_unused=True` only turns the error "
        "into None.",
    )
    DDP_TWICE = (
        "ddp-twice",
        "ddp_checkpoint_find_unused",
        "Pass `use_reentrant=False` to the checkpoint, or turn `find_unused_parameters` off. Call "
        "backward once for each forward pass.",
    )
    DDP_WAITED = (
        "ddp-waited",
        "ddp_unused_parameter",
        "Remove or freeze the parameters that take no part in the loss, or pass "
        "`find_unused_parameters=True`.",
    )
    DDP_SPLIT = (
        "ddp-split-backward",
        "ddp_two_backward_calls",
        "DDP expects one backward call for each forward pass. Add the losses, and call backward "
        "once.",
    )
    DDP_ATTRIBUTE = (
        "ddp-attribute",
        "ddp_attribute_on_wrapper",
        "Read the attribute from `model.module`. To compute the loss, still call the wrapper.",
    )
    DDP_OTHER_MODELS = (
        "ddp-other-models",
        "ddp_models_differ",
        "Build the same layers, with the same sizes and in the same order, on every rank.",
    )
    DDP_FROZEN = (
        "ddp-frozen",
        "ddp_wraps_frozen_module",
        "Do not wrap a model that is not trained.",
    )
    DDP_NO_GROUP = (
        "ddp-no-group",
        "ddp_no_process_group",
        "Call `init_process_group` first. Without several ranks, leave out DDP, `SyncBatchNorm` "
        "and `DistributedSampler`.",
    )
    RECOMPUTED = (
        "recomputed",
        "checkpoint_kv_cache",
        "A checkpointed function runs twice, and must do the same both times. Do not let it "
        "change a cache, a list or a counter, or read one that changes. With transformers, set "
        "`use_cache=False`.",
    )
    FUNCTION = (
        "function",
        "function_gradient_count",
        "Return one value for each argument of `forward`, in the same order: a gradient of that "
        "argument's shape, or None.",
    )
    MIXED_DTYPES = (
        "mixed-dtypes",
        "double_target",
        "numpy makes float64 by default. Convert the tensor with `.float()`.",
    )
    NO_DERIVATIVE = (
        "no-derivative",
        "sdpa_gradient_penalty",
        "torch lacks this derivative. Use another formula or kernel. For attention, run the call "
        "inside `sdpa_kernel(SDPBackend.MATH)`.",
    )
    UNTRACED = (
        "untraced",
        None,
        "The cause could not be traced further than this line. `gradmatrix explain` lists the "
        "known causes of torch's message.",
    )
