"""The five forum threads, measured afresh and held to verdicts written here, not in reports/."""

import pytest
from packaging.version import Version

from support import call

RELEASES = "1.4.0,1.5.1,1.8.1,1.10.2,latest"
WATCHED = "1.4 n/a, 1.8 raises"
NEW_FIX = "1.4 n/a, 1.8 ok"
STALE = "1.4 silent-wrong, 1.5 raises"

# Each verdict holds from its release until the next one listed.
THREADS = {
    "hook_before_inplace_relu": {"broken": WATCHED, "fixed": "1.4 ok"},
    "resnet_watch_hooks": {
        "broken": WATCHED,
        "tempting_relu_out_of_place": WATCHED,
        "tempting_legacy_hook": "1.4 ok, 1.8 warns",
        "fixed": "1.4 ok",
    },
    "hook_residual_inplace_add": {
        "broken": WATCHED,
        "tempting_clone_in_forward_hook": WATCHED,
        "fixed": NEW_FIX,
        "fixed_tensor_hook": "1.4 ok",
        "fixed_clone_module": NEW_FIX,
    },
    "mobilenet_residual_hooks": {"broken": WATCHED},
    "vgg_hook_inplace_relu": {
        "broken": "1.4 n/a, 1.8 warns-wrong, 1.9 raises",
        "fixed": NEW_FIX,
        "fixed_tensor_hook": "1.4 ok",
    },
    "hook_read_before_backward": {"fixed": "1.4 ok"},
    "carried_loss": {"broken": "1.4 raises", "tempting_retain_graph": STALE},
    "loss_history_leak": {
        "broken": "1.4 leaks",
        "tempting_del_loss": "1.4 leaks",
        "tempting_item_loss": "1.4 raises",
        "fixed": "1.4 ok",
    },
    "slice_write_changes_loss": {"broken": "1.4 silent-wrong"},
    "step_between_backwards": {
        "broken": STALE,
        "tempting_backwards_then_steps": "1.4 silent-wrong",
        "fixed": "1.4 ok",
        "fixed_inputs": NEW_FIX,
    },
    "fused_step_between_backwards": {"broken": "1.4 n/a, 2.4 silent-wrong"},
    "replayed_log_probs": {"broken": STALE, "tempting_clone_loss": STALE},
    "reinforce_stale_episode": {"broken": STALE, "tempting_relu_out_of_place": STALE},
    "encoder_decoder_two_steps": {
        "broken": "1.4 ok, 1.5 raises",
        "fixed": "1.4 ok",
        "fixed_inputs": NEW_FIX,
    },
    "generator_discriminator_order": {"broken": "1.4 silent-wrong", "fixed_inputs": NEW_FIX},
    "rnn_hidden_not_detached": {"broken": STALE, "tempting_inputs": WATCHED},
    "batchnorm_two_forwards_ddp": {"broken": "1.4 raises, 2.12 ok"},
}
ROWS = [(case, variant) for case, variants in THREADS.items() for variant in variants]


def verdict_on(story, torch):
    steps = [step.split() for step in story.split(", ")]
    return [verdict for since, verdict in steps if Version(since) <= Version(torch)][-1]


def measure(folder, *arguments):
    result = call(
        "run", *THREADS, "--no-cache", "--json", "--device", "cpu", *arguments, cwd=folder
    )
    return {(c["case"], c["variant"], c["torch"]): c for c in result.json["cells"]}


@pytest.fixture(scope="module")
def cells(tmp_path_factory):
    return measure(tmp_path_factory.mktemp("threads"), "--torch", RELEASES)


@pytest.mark.slow
@pytest.mark.parametrize(("case", "variant"), ROWS)
def test_row(cells, case, variant):
    found = {key[2]: cell["verdict"] for key, cell in cells.items() if key[:2] == (case, variant)}
    assert len(found) == 5
    assert found == {torch: verdict_on(THREADS[case][variant], torch) for torch in found}


def test_the_published_results_tell_the_same_story_on_every_release(gradmatrix):
    published = gradmatrix("show", *THREADS, "--json", "--device", "cpu").json["cells"]
    rows = [cell for cell in published if (cell["case"], cell["variant"]) in ROWS]
    assert len(rows) >= 27 * len(ROWS)
    for cell in rows:
        assert cell["verdict"] == verdict_on(THREADS[cell["case"]][cell["variant"]], cell["torch"])


@pytest.mark.slow
def test_the_hook_error_moves_from_backward_to_forward(cells):
    old, new = (cells["hook_before_inplace_relu", "broken", torch] for torch in ("1.8.1", "1.10.2"))
    assert old["observation"]["exception"]["phase"] == "backward"
    assert old["relevant"]
    assert new["observation"]["exception"]["phase"] == "forward"


@pytest.mark.slow
def test_spawning_gives_the_same_verdicts_as_forking(cells, tmp_path):
    spawned = measure(tmp_path, "--torch", "1.8.1", "--spawn")
    assert len(spawned) > len(ROWS)
    for key, cell in spawned.items():
        assert cell["verdict"] == cells[key]["verdict"], key
