"""The fix and the lesson for each cause."""

from __future__ import annotations

from typing import NamedTuple

from gradmatrix.worker.diagnose.findings import Cause, Finding


class Advice(NamedTuple):
    lesson: str | None
    """A case's id, if the corpus has one for it."""
    fix: str


_AFTER = "Move the write after the backward call"
_STEP = (
    "Take every gradient before the first step, each for its own parameters: "
    "`loss.backward(inputs=list(net.parameters()))` from 1.8, or `torch.autograd.grad`. Or run the "
    "forward pass again after the step. Only moving the steps down is silently wrong if a loss "
    "reaches both networks."
)

ADVICE = {
    Cause.INPLACE: Advice(
        "relu_then_inplace_mask",
        "Use the out-of-place form (`x = x + y` for `x += y`, `inplace=False`, no trailing "
        "underscore), or write to a `.clone()`. If it updates a weight, do it after backward.",
    ),
    Cause.SLICE: Advice(
        "slice_assign_softplus",
        "A write to a slice counts against the whole tensor. Build the result with `torch.stack`, "
        "`torch.cat` or `torch.where`, or give the saving line a `.clone()` of its input.",
    ),
    Cause.STEP: Advice("step_between_backwards", _STEP),
    Cause.UNCOUNTED_STEP: Advice(
        "fused_step_between_backwards",
        f"This optimizer does not tell autograd of its writes. {_STEP}",
    ),
    Cause.DATA_WRITE: Advice(
        "data_alias_write",
        f"A write through `.data` is hidden from autograd's check. {_AFTER}, or compute a new "
        "tensor in its place.",
    ),
    Cause.DATA_ASSIGN: Advice(
        "data_assign_before_backward",
        f"Backward reads the newly assigned `.data`, not what forward used. {_AFTER}.",
    ),
    Cause.NUMPY: Advice(
        "numpy_buffer_reuse",
        "The tensor shares its memory with a numpy array. Copy it: `torch.tensor(array)` for "
        "`from_numpy` or `as_tensor`, and `.numpy().copy()` the other way.",
    ),
    Cause.FOREACH: Advice("foreach_inplace_no_version_bump", f"{_AFTER}."),
    Cause.MAX_NORM: Advice(
        "embedding_max_norm",
        "A lookup with `max_norm` rescales the table. Use `weight.clone()` on the saving line.",
    ),
    Cause.STATISTICS: Advice(
        "batchnorm_eval_then_train",
        "A pass in training mode updates the statistics that the pass in eval mode saved, even "
        "under `no_grad`. Call backward before it.",
    ),
    Cause.BROADCAST: Advice(
        "batchnorm_two_forwards_ddp",
        "DistributedDataParallel rewrites buffers at each forward pass. If you use it, pass "
        "`broadcast_buffers=False`, or make one forward pass for each backward call.",
    ),
    Cause.CTX: Advice(
        "function_ctx_attribute",
        "torch does not check a tensor kept as an attribute of `ctx`. Keep it with "
        "`ctx.save_for_backward`, and make the write out of place.",
    ),
    Cause.CHECKPOINT: Advice(
        "checkpoint_input_mutated",
        f"The checkpoint recomputes from the changed value. {_AFTER}, or pass the checkpoint a "
        "`.clone()` as an argument.",
    ),
    Cause.SAVED_HOOKS: Advice(
        "saved_hooks_skip_version_check",
        f"Saved-tensor hooks turn torch's check off. {_AFTER}, or make the pack hook copy.",
    ),
    Cause.UNSEEN: Advice(
        "relu_then_inplace_mask",
        "The write happened out of sight: in compiled or scripted code, an extension, a hook, or a "
        "reentrant checkpoint. Turn those off and diagnose again.",
    ),
    Cause.HOOKED_INPUT: Advice(
        "vgg_hook_inplace_relu",
        "A module with a full backward hook may not change its input. Make the operation out of "
        "place, such as `nn.ReLU(inplace=False)`.",
    ),
    Cause.HOOKED_OUTPUT: Advice(
        "hook_residual_inplace_add",
        "Make the operation out of place (`x = x + y` for `x += y`, `inplace=False`). If you "
        "cannot edit the model, follow the hooked module with one that returns `x.clone()`; if you "
        "want only weights' gradients, hook the parameters.",
    ),
    Cause.FREED: Advice(
        "carried_loss",
        "Cut the graph where it is carried: `.detach()` a state, keep a total as `.item()`, clear "
        "a list, or compute the value inside the loop. `retain_graph=True` only hides this.",
    ),
    Cause.SHARED: Advice(
        "encoder_decoder_two_steps",
        "The earlier backward call freed a part of the graph that this one needs. If this loss "
        "should not train that part, `.detach()` the shared value. If it should, add the two "
        "losses and call backward once.",
    ),
    Cause.RETAINED: Advice(
        "rnn_hidden_not_detached",
        "Cut the graph where it is carried: `.detach()` a state, clear a list after each update, "
        "or compute the value inside the loop. Then remove `retain_graph=True`.",
    ),
    Cause.REPLAYED: Advice(
        "replayed_log_probs",
        "The value came from weights that have since been updated. Compute it again in each step, "
        "and remove `retain_graph=True`.",
    ),
    Cause.AUTOCAST: Advice(
        "autocast_stale_weight",
        "autocast keeps its copies of the weights until its outermost block ends. Put only the "
        "forward pass and the loss of one step in the block.",
    ),
    Cause.KEPT: Advice(
        "loss_history_leak",
        "Keep `.item()` or `.detach()` of this value, or compute it under `torch.no_grad()`. "
        "`del` does not help while a list or a running total holds it.",
    ),
    Cause.CREATE_GRAPH: Advice(
        "backward_create_graph_leak",
        "`backward(create_graph=True)` ties a tensor and its `.grad` into a cycle that is never "
        "freed. Take this gradient with `torch.autograd.grad(..., create_graph=True)`. Do not "
        "detach it, or what is computed from it will train nothing.",
    ),
    Cause.BOTH_LOSSES: Advice(
        "step_between_backwards",
        "Give each loss its own parameters: `loss.backward(inputs=list(net.parameters()))` from "
        "1.8, or `torch.autograd.grad`. If both losses are meant to train them, add the losses and "
        "call backward once.",
    ),
    Cause.LEFT_OVER: Advice(
        "generator_discriminator_order",
        "Call this optimizer's `zero_grad()` just before its own loss's backward call, or limit "
        "the other call with `inputs=`.",
    ),
    Cause.NO_GRAD: Advice(
        "frozen_model_under_no_grad",
        "Compute this value with gradients on: move it out of the `no_grad` block, or put `with "
        "torch.enable_grad():` around it. Setting `requires_grad` on the loss only hides the "
        "error.",
    ),
    Cause.LEFT_OFF: Advice(
        "grad_mode_left_off",
        "Called by itself, `set_grad_enabled(False)` turns gradients off until they are turned on "
        "again, even after its function returns. Use `with torch.no_grad():` in its place.",
    ),
    Cause.INFERENCE: Advice(
        "forces_in_validation",
        "Compute this value outside `inference_mode`, which `enable_grad` does not undo. With "
        "Lightning, pass `inference_mode=False` to the Trainer.",
    ),
    Cause.DETACHED: Advice(
        "loss_without_graph",
        "If this value should train what made it, leave out `.detach()` or `.data`. If not, "
        "freeze those parameters with `requires_grad_(False)`.",
    ),
    Cause.ESCAPED: Advice(
        "loss_term_outside_torch",
        "Autograd cannot follow a value through `.item()`, a Python number or numpy. Compute it "
        "with torch's own operations.",
    ),
    Cause.REWRAPPED: Advice(
        "rewrap_in_tensor",
        "Making a new tensor of a value drops its graph. Use the value itself, and join several "
        "with `torch.stack` or `torch.cat`.",
    ),
    Cause.NOT_DIFFERENTIABLE: Advice(
        "loss_without_graph",
        "An index, a comparison or an integer has no gradient. Give the loss the scores "
        "themselves, or a soft form such as `softmax`.",
    ),
    Cause.FROZEN: Advice(
        "everything_frozen",
        "Call `requires_grad_(True)` on the parameters that are to be trained.",
    ),
    Cause.GRADIENT: Advice(
        "inner_grad_no_create_graph",
        "A gradient has no graph of its own unless you ask for one. Take it with "
        "`torch.autograd.grad(..., create_graph=True)`.",
    ),
    Cause.CONSTANT: Advice(
        "empty_batch_constant",
        "Nothing that needs a gradient took part in this value. Compute it from the model's "
        "output. For an empty batch, skip the step or return `output.sum() * 0`.",
    ),
    Cause.REENTRANT: Advice(
        "checkpoint_frozen_input",
        "A reentrant checkpoint gives no gradient to its weights unless one of its inputs needs "
        "one. Pass `use_reentrant=False`.",
    ),
    Cause.INFERENCE_TENSOR: Advice(
        "inference_tensor_cache",
        "Make this tensor under `torch.no_grad()` and not `inference_mode`, or `.clone()` it "
        "outside.",
    ),
    Cause.TO_NUMPY: Advice(
        "numpy_on_logged_loss",
        "To log or plot it, keep `.item()` or `.detach().cpu()` of it. If it is part of the loss, "
        "compute with torch: a detached value trains nothing.",
    ),
    Cause.KEPT_RESULT: Advice(
        "deepcopy_cached_output",
        "Keep `.detach()` of this value on the module, or copy the model's `state_dict()`.",
    ),
    Cause.LEAF_WRITE: Advice(
        "leaf_updated_in_place",
        "To set or update a weight, do it under `torch.no_grad()`. In a forward pass, use the "
        "out-of-place form or write to a `.clone()`.",
    ),
    Cause.VIEW_WRITE: Advice(
        "chunk_inplace",
        "Use the out-of-place form, or write to a `.clone()` of the view.",
    ),
    Cause.NOT_SCALAR: Advice(
        "backward_on_vector",
        "Reduce the loss with `.mean()` or `.sum()` before backward, or pass the gradient of each "
        "element.",
    ),
    Cause.NOT_IN_GRAPH: Advice(
        "grad_wrt_copy",
        "Ask about the very tensor that the output was computed from, not a copy or a slice, and "
        "set `requires_grad` before the forward pass. `allow_unused=True` only turns the error "
        "into None.",
    ),
    Cause.NOT_A_LEAF: Advice(
        "input_to_nonleaf",
        "Call `requires_grad_()` or `nn.Parameter` last, after any `.to()`, `.view()` or "
        "arithmetic. To read the gradient of a result, call its `retain_grad()` before backward.",
    ),
    Cause.NOT_REACHED: Advice(
        "input_grad_not_requested",
        "Read `.grad` after backward and before `zero_grad`, of a tensor that needs a gradient "
        "and takes part in the loss.",
    ),
    Cause.DDP_TWICE: Advice(
        "ddp_checkpoint_find_unused",
        "Pass `use_reentrant=False` to the checkpoint, or turn `find_unused_parameters` off. Call "
        "backward once for each forward pass.",
    ),
    Cause.DDP_WAITED: Advice(
        "ddp_unused_parameter",
        "Remove or freeze the parameters that take no part in the loss, or pass "
        "`find_unused_parameters=True`.",
    ),
    Cause.RECOMPUTED: Advice(
        "checkpoint_kv_cache",
        "A checkpointed function runs twice, and must do the same both times. Do not let it "
        "change a cache, a list or a counter, or read one that changes. With transformers, set "
        "`use_cache=False`.",
    ),
    Cause.FUNCTION: Advice(
        "function_gradient_count",
        "Return one value for each argument of `forward`, in the same order: a gradient of that "
        "argument's shape, or None.",
    ),
    Cause.MIXED_DTYPES: Advice(
        "double_target",
        "numpy makes float64 by default. Convert the tensor with `.float()`.",
    ),
    Cause.NO_DERIVATIVE: Advice(
        "sdpa_gradient_penalty",
        "torch lacks this derivative. Use another formula or kernel. For attention, run the call "
        "inside `sdpa_kernel(SDPBackend.MATH)`.",
    ),
    Cause.UNTRACED: Advice(
        None,
        "The cause could not be traced further than this line. `gradmatrix explain` lists the "
        "known causes of torch's message.",
    ),
    Cause.FORWARD: Advice(
        "log_of_softmax",
        "Keep the input inside the operation's domain, or use the stable form, such as "
        "`log_softmax` or `binary_cross_entropy_with_logits`. Skip a mean over no elements, and "
        "keep one position of each row unmasked.",
    ),
    Cause.BACKWARD: Advice(
        "sqrt_of_zero",
        "The derivative is infinite or undefined at these values. Mend the input, as in `(x + "
        "1e-12).sqrt()`. Masking the result with `where` does not help, since 0 times infinity is "
        "NaN.",
    ),
    Cause.DATA: Advice(
        "nan_in_targets",
        "Remove or fill the values that are not finite before they reach the model or the loss.",
    ),
    Cause.DIVERGED: Advice(
        "learning_rate_diverges",
        "The values grew until they overflowed. Lower the learning rate, scale the inputs, or "
        "clip the gradients.",
    ),
    Cause.UPDATE: Advice(
        "adam_half_epsilon",
        "Keep the weights in float32 and use autocast. In float16, Adam's `eps` rounds to zero.",
    ),
    Cause.MADE_LATER: Advice(
        "model_rebuilt_after_optimizer",
        "Make the optimizer after the last change to the model. Make layers in `__init__`, and "
        "not in `forward`.",
    ),
    Cause.UNREGISTERED: Advice(
        "layers_in_plain_list",
        "Keep layers in `nn.ModuleList` or `nn.ModuleDict`, and wrap a weight in `nn.Parameter` "
        "after any `.to()` or arithmetic.",
    ),
    Cause.NOT_HELD: Advice(
        "parameters_left_out",
        "Give these parameters to an optimizer. If they are meant to stay as they are, call "
        "`requires_grad_(False)`.",
    ),
    Cause.UNUSED: Advice(
        "model_rebuilt_after_optimizer",
        "Give the optimizer the parameters of the model that computes the loss.",
    ),
    Cause.ZERO_GRADIENT: Advice(
        "round_zero_gradient",
        "Rounding, a sign and a softmax over one element pass on no gradient. For a softmax, check "
        "its `dim`. Otherwise use a smooth form, or a straight-through estimator: `x + (x.round() "
        "- x).detach()`.",
    ),
    Cause.SATURATED: Advice(
        None,
        "Every input of this operation lies where it is flat. Scale or normalise the inputs, or "
        "check the weights that make them.",
    ),
    Cause.NO_EFFECT: Advice(
        None,
        "These parameters take part in the computation, but the loss does not depend on them. "
        "Check that what they compute is not masked, multiplied by zero or indexed away, and that "
        "each dimension means what the operation takes it to mean.",
    ),
    Cause.NOT_MOVING: Advice(
        "bf16_update_rounded_away",
        "Check that the learning rate is not 0, and that the weights' dtype is fine enough to "
        "hold the update.",
    ),
    Cause.NO_STEP: Advice(
        "step_never_called",
        "Call `optimizer.step()` after backward.",
    ),
    Cause.WIPED: Advice(
        "zero_grad_before_step",
        "The order is `zero_grad()`, `backward()`, `step()`. When you accumulate, call "
        "`zero_grad()` only after the step.",
    ),
    Cause.NOT_ZEROED: Advice(
        "zero_grad_missing",
        "Call `zero_grad()` once for each step, before its first backward call.",
    ),
    Cause.CLIPPED_SCALED: Advice(
        "scaler_clip_before_unscale",
        "Call `scaler.unscale_(optimizer)` before clipping.",
    ),
    Cause.CLIPPED_LATE: Advice(
        "clip_in_wrong_place",
        "Clip between `backward()` and `step()`.",
    ),
    Cause.STEPPED_SCALED: Advice(
        "scaler_bypassed",
        "Call `scaler.step(optimizer)` in place of `optimizer.step()`.",
    ),
    Cause.BRANCH: Advice(
        "preact_relu_skip",
        "Use the out-of-place form, such as `inplace=False`. If both branches are meant to read "
        "the new value, assign it to the variable first.",
    ),
    Cause.FUNCTION_GRADIENT: Advice(
        "function_cached_slope",
        "Mend the formula in `backward`, and test it with `torch.autograd.gradcheck` in float64.",
    ),
    Cause.DEFECT: Advice(
        None,
        "Unless this call is outside what torch documents, it is a defect in torch. `gradmatrix "
        "sweep --published OPERATOR` shows which releases have one.",
    ),
    Cause.PRECISION: Advice(
        None,
        "The kernel for this dtype and layout is wrong, or loses precision here. Try "
        "`.contiguous()` or a wider dtype, and see `gradmatrix sweep --published OPERATOR`.",
    ),
}


def advice_for(finding: Finding) -> Advice:
    advice = ADVICE[finding.cause]
    return advice._replace(lesson=finding.lesson or advice.lesson)
