"""Finding, in a project's code, the APIs that cases touch."""

import json
import os
import runpy
import time
from pathlib import Path

import pytest

from gradmatrix.corpus import selection
from gradmatrix.errors import GradmatrixError
from gradmatrix.results.timelines import Spot
from gradmatrix.scan.files import MOST_CODE
from gradmatrix.scan.project import scan
from support import HEALTHY, ROOT, write_case

CORPUS = selection.select([])
T = "import torch\nfrom torch import nn\n"


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def project(files):
        for name, content in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        return scan([Path()], CORPUS)

    return project


def places(found, case):
    return [str(place) for place in (found.hits | found.partial).get(case, [])]


def test_no_broken_variant_of_the_corpus_is_lost():
    answers = runpy.run_path(str(ROOT / "benchmarks" / "scan_recall.py"))["answers"]("broken")
    assert len(answers) >= len(CORPUS)
    assert [variant for variant, answer in answers.items() if answer == "not found"] == []


@pytest.mark.parametrize(
    "source",
    [
        "import torch\ntorch.nn.functional.kl_div(a, b)",
        "import torch as th\nth.nn.functional.kl_div(a, b)",
        "import torch.nn.functional as G\nG.kl_div(a, b)",
        "from torch.nn import functional\nfunctional.kl_div(a, b)",
        "from torch.nn.functional import kl_div as kl\nkl(a, b)",
        "from torch.nn.functional import *\nkl_div(a, b)",
        "from torch.nn.modules.loss import KLDivLoss\nclass Mine(KLDivLoss): pass",
        "def f():\n    G.kl_div(a, b)\ntry: import torch.nn.functional as G\nexcept: G = 0",
        "def f():\n    import torch.nn as layers; G = layers.functional; G.kl_div(a, b)",
        "from .compat import G\nG.kl_div(a, b)",
        "from package.compat import *\ndivergence(a, b)",
        "import package.compat\npackage.compat.divergence(a, b)",
    ],
)
def test_aliases_are_followed(project, source):
    compat = "import torch.nn.functional as G\nfrom torch.nn.functional import kl_div as divergence"
    found = project({"package/compat.py": compat, "package/a.py": source})
    assert places(found, "kl_div_zero_target") == ["package/a.py:2"]


@pytest.mark.parametrize(
    ("case", "source"),
    [
        ("kl_div_zero_target", "from scipy.special import kl_div\nkl_div(a, b)"),
        ("kl_div_zero_target", T + "# nn.KLDivLoss()\n'nn.KLDivLoss()'"),
        ("kl_div_zero_target", T + "def f(nn, loss: nn.KLDivLoss): nn.KLDivLoss()"),
        ("kl_div_zero_target", T + "isinstance(loss, nn.KLDivLoss)"),
        (
            "clamp_at_bound",
            T + "import numpy as np\nx = np.ones(3)\nx.clip(0, 1), np.clip(x, 0, 1)",
        ),
        ("clamp_at_bound", "image.clamp(0, 1)"),
        ("trace_tall_matrix", T + "torch.jit.trace(model, x), tracer.trace(model)"),
        ("chunk_inplace", T + "a, b = x.chunk(2)\na = a * 2\na += 1"),
        ("chunk_inplace", T + "a, b = line.split(',')\na += b"),
        ("data_assign_before_backward", T + "self.data = w.data\nw.data.normal_()"),
        ("interpolate_nearest_scale", T + "nn.Upsample(scale_factor=1.5, mode='bilinear')"),
        ("amsgrad_foreach_forgets_maximum", T + "torch.optim.Adam(p, amsgrad=False)"),
        ("step_between_backwards", T + "loss.backward(retain_graph=False)\noptimizer.step()"),
        ("weight_norm_second_order", T + "nn.utils.weight_norm(layer)"),
    ],
)
def test_lookalikes_are_not_hits(project, case, source):
    assert case not in project({"a.py": source}).hits


@pytest.mark.parametrize(
    ("case", "source"),
    [
        ("wandb_watch", "import wandb\nwandb.watch(model)"),
        ("resnet_watch_hooks", "for m in net.modules():\n    m.register_full_backward_hook(log)"),
        ("hook_residual_inplace_add", "\ngetattr(block, 'register_full_backward_hook')(log)"),
        ("vgg_hook_inplace_relu", "(net.features[15]\n.register_full_backward_hook(log))"),
        ("carried_loss", "total = 0\nfor x in xs: total += net(x); total.backward()"),
        ("loss_history_leak", "import torch\nlosses.append(val_loss)\nloss.backward()"),
        ("slice_write_changes_loss", "import torch\nerror[:, 1:] = 0\nerror.sum().backward()"),
        ("step_between_backwards", "\na.backward()\nfirst.step()\nb.backward()"),
        ("rnn_hidden_not_detached", "\nloss.backward(retain_graph=keep)\noptimizer.step()"),
        ("data_assign_before_backward", "import torch\np.data = p.data.clamp(-1, 1)"),
        ("relu_then_inplace_mask", "import torch\nout = self.relu(x)\nout += x"),
        ("amsgrad_foreach_forgets_maximum", "from torch.optim import Adam\nAdam(p, **options)"),
        ("autocast_stale_weight", "from torch.cuda import amp\nwith amp.autocast(): y.backward()"),
        ("zero_grad_then_add", "import torch\np.grad.add_(noise)\nmodel.zero_grad()"),
    ],
)
def test_idioms_are_found(project, case, source):
    assert "a.py:2" in places(project({"a.py": source}), case)


def test_a_cases_entries_may_lie_in_different_files_of_one_program(project):
    case = "weight_norm_second_order"
    assert not places(project({"a.py": T + "nn.utils.weight_norm(layer)"}), case)
    assert case in project({"b.py": T + "torch.autograd.grad(y, x, create_graph=True)"}).partial
    found = project({"train.py": "import a\nfrom b import penalty"})
    assert case in found.hits and places(found, case) == ["a.py:3"]


def test_copies_of_a_module_cost_no_more_than_other_files(project):
    one = {"utils/__init__.py": "from .utils import *", "utils/utils.py": "import torch.nn as nn"}
    one["train.py"] = "from utils import nn\nnn.KLDivLoss()"
    start = time.process_time()
    found = project({f"run{n}/{name}": text for n in range(100) for name, text in one.items()})
    assert len(places(found, "kl_div_zero_target")) == 100 and time.process_time() - start < 20


def test_what_is_too_large_is_listed_but_a_notebooks_outputs_do_not_count(project):
    def notebook(source, output):
        return json.dumps({"cells": [{"cell_type": "code", "source": source, "outputs": [output]}]})

    hit, filler = T + "nn.KLDivLoss()\n", "#" * MOST_CODE
    large = {"b.py": hit + filler, "c.ipynb": notebook(hit + filler, "")}
    found = project({"a.ipynb": notebook(hit, filler), **large})
    assert places(found, "kl_div_zero_target") == ["a.ipynb:cell 1:3"]
    assert [each.file for each in found.unreadable if "limit is 1 MB" in each.reason] == [*large]


def test_only_statements_that_ran_count(tmp_path):
    path = tmp_path / "a.py"
    path.write_text(T + "if flag:\n    nn.KLDivLoss()\nlosses = [\n    nn.KLDivLoss(),\n]\n")

    def lines(ran):
        found = scan([tmp_path], CORPUS, ran=ran)
        return [place.line for place in found.partial.get("kl_div_zero_target", [])]

    assert lines(None) == [4, 6]
    assert lines({str(path): {1, 2, 3, 5}}) == lines({str(path): [6]}) == [6]
    assert lines({str(path): {1, 2, 3}}) == lines({}) == []


def test_notebooks_are_read_cell_by_cell(project):
    sources = [
        ["%matplotlib inline\n", "!pip install torch\n", "import torch.nn.functional as F"],
        "this is (not python",
        "%%bash\nF.kl_div(a, b)",
        "%%time\nfiles = !ls\nif x:\n    %time F.kl_div(a, b)\nF.kl_div?",
    ]
    cells = [{"cell_type": "markdown", "source": "F.kl_div(a, b)"}]
    cells += [{"cell_type": "code", "source": source} for source in sources]
    found = project({"a.ipynb": json.dumps({"cells": cells})})
    assert places(found, "kl_div_zero_target") == ["a.ipynb:cell 5:4"]
    assert [each.reason[:14] for each in found.unreadable] == ["cell 3, line 1"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_as_windows_saves_them(project, encoding):
    source = (T + "nn.KLDivLoss()  # café\n").replace("\n", "\r\n").encode(encoding)
    assert places(project({"a.py": source}), "kl_div_zero_target") == ["a.py:3"]


def test_faulty_files_are_listed_and_installed_packages_passed_over(project, tmp_path):
    hit = T + "nn.KLDivLoss()"
    os.mkfifo(tmp_path / "pipe.py")
    (tmp_path / "dangling.py").symlink_to("nowhere")
    (tmp_path / "loop").symlink_to(".")
    faulty = {"binary.py": b"\x7fELF\0\xff", "cut.ipynb": '{"cells": [', "list.ipynb": "[]"}
    faulty |= {"deep.py": "(" * 5000, "two.py": "print 'x'"}
    foreign = {"env/pyvenv.cfg": "", "env/a.py": hit, ".ipynb_checkpoints/a.py": hit}
    found = project({**faulty, **foreign, "a.py": hit, "long.py": "x = 1" + " + 1" * 300})
    assert places(found, "kl_div_zero_target") == ["a.py:3"]
    assert {each.file for each in found.unreadable} == {*faulty, "pipe.py", "dangling.py"}


def test_a_faulty_pattern_is_named(tmp_path):
    path = write_case(tmp_path, HEALTHY + 'CASE = {"apis": ["torch.relu +"]}')
    with pytest.raises(GradmatrixError, match="is not valid"):
        scan([path], selection.select([str(path)]))


@pytest.mark.slow
def test_torchvisions_source_gives_a_short_list(gradmatrix, python_of):
    (source,) = python_of("2.16").parents[1].glob("lib/*/site-packages/torchvision")
    result = gradmatrix("upgrade", "1.4", "2.16", "--project", source, "--json").json
    assert result["project"]["files"] > 150 and not result["project"]["unreadable"]
    found = {change["case"] for change in result["changes"] if change["may_apply"]}
    shown = {change["case"] for change in result["changes"] if change["places"]}
    assert {"clamp_at_bound", "max_pair_tie"} <= shown
    assert not found & {"step_between_backwards", "trace_tall_matrix", "zero_grad_then_add"}
    assert len(found) <= 5


@pytest.mark.parametrize(
    ("operator", "source"),
    [
        ("nn.functional.scaled_dot_product_attention", "nn.TransformerEncoderLayer(8, 2)"),
        ("nn.functional.binary_cross_entropy_with_logits", "nn.BCEWithLogitsLoss()"),
        ("nn.functional.batch_norm", "nn.BatchNorm2d(8)"),
        ("Tensor.mT", "q @ k.mT"),
        ("real", "z.real"),
    ],
)
def test_an_operator_is_found_behind_its_module_or_property(tmp_path, operator, source):
    (tmp_path / "a.py").write_text(T + source)
    spot = Spot(f"torch.{operator}", 0, 0, "reverse", "ordinary")
    assert spot.id in scan([tmp_path], [], [spot]).partial


def test_shell_commands_and_written_files_are_no_faults_of_a_notebook(project):
    sources = [
        "pip install torch",
        "%%writefile requirements.txt\ntorch>=2.0.1",
        "%%writefile model.py\nimport torch\ntorch.nn.KLDivLoss()",
        "!python train.py \\\n    --lr 0.1 \\\n    --epochs 2\ntorch.nn.KLDivLoss()",
    ]
    cells = [{"cell_type": "code", "source": source} for source in sources]
    found = project({"a.ipynb": json.dumps({"cells": cells})})
    assert places(found, "kl_div_zero_target") == ["a.ipynb:cell 3:3", "a.ipynb:cell 4:4"]
    assert not found.unreadable
