"""No report, JSON or message holds a credential."""

import sys

import pytest

from gradmatrix import credentials
from support import call

SECRET = "c0rrect-horse"
TRAIN = """
import os, subprocess, sys, torch
w = torch.ones(2, requires_grad=True)
subprocess.run([sys.executable, "-I", "-c", "", "--api-key", "only-" + "in-the-child"])
w.sin().sum().backward()
raise ValueError(f"{sys.argv} {os.environ['WANDB_API_KEY']}")  # https://me:in-the-source@host
"""


@pytest.mark.parametrize(
    "command",
    [
        ("diagnose", "train.py"),
        ("compare", "train.py", "twin.py", "--precision", "float32"),
        ("upgrade", "1.4", "1.4", "--script", "train.py", "--markdown", "m", "--junit", "x"),
    ],
    ids=lambda command: command[0],
)
def test_a_scripts_arguments_and_variables_stay_out_of_the_answer(python_of, tmp_path, command):
    for name in ("train.py", "twin.py"):
        (tmp_path / name).write_text(TRAIN)
    arguments = (
        "--json",
        "--python",
        python_of("1.4"),
        "--",
        "--hf-token",
        SECRET,
        "--lr",
        "0.125",
    )
    env = {"WANDB_API_KEY": "from-a-variable"}
    result = call(*command, *arguments, cwd=tmp_path, env=env, traceback=True)
    written = result.out + "".join(p.read_text() for p in tmp_path.iterdir() if not p.suffix)
    assert result.status == 2 and "0.125" in written and "--api-key" in written
    for secret in (SECRET, "from-a-variable", "in-the-source", "in-the-child"):
        assert secret not in written.replace("\\", "")


@pytest.mark.parametrize("command", ["diagnose", "compare"])
def test_a_misplaced_argument_is_not_repeated(gradmatrix, tmp_path, command):
    (tmp_path / "train.py").touch()
    result = gradmatrix(command, "train.py", f"hub.token={SECRET}")
    assert result.status == 2 and "hub.token=****" in result.text


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("git+https://me:pw@host/x.git", "git+https://****@host/x.git"),
        ("https://host/f?X-Amz-Signature=abc&part=1", "https://host/f?X-Amz-Signature=****&part=1"),
        ("postgres://me:a/b@c@host/db", "postgres://****@host/db"),
        (
            "AccountName=me;AccountKey=ab/cd==;Suffix=net",
            "AccountName=me;AccountKey=****;Suffix=net",
        ),
        ("AccountKey=" + "aB3/" * 11 + "==", "AccountKey=****"),
        ("api_key: " + "aB3" * 11, "api_key: ****"),
        ("{'Authorization': 'Basic bWU6aHVudGVyMg=='}", "{'Authorization': 'Basic ****'}"),
        ("got eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2ln back", "got **** back"),
        ("login('hf_" + "aB3" * 11 + "')", "login('****')"),
        ('wandb.login(key="0a1b2c3d4e5f")', 'wandb.login(key="****")'),
        ('setdefault("WANDB_API_KEY", "0a1b2c3d")', 'setdefault("WANDB_API_KEY", "****")'),
        ("Command '['up', '--api-key', '0a1b2c3d']'", "Command '['up', '--api-key', '****']'"),
        ("Command 'up --hf-token 0a1b2c3d -v'", "Command 'up --hf-token **** -v'"),
        ("Command 'HF_TOKEN=0a1b2c3d up'", "Command 'HF_TOKEN=**** up'"),
        ('api_key: str = "0a1b2c3d"', 'api_key: str = "****"'),
        ('log_in(authToken="0a1b2c3d")', 'log_in(authToken="****")'),
        ("pass 1b2c3d4e5f6a7b8c9d0e1f2a and hunter22", "pass **** and ****"),
        *(
            (text, text)
            for text in (
                "bert-base-uncased 100000",
                'sorted(x, key="accuracy")',
                "a @ b",
                "git+https://host:8080/x.git@main",
                "Unexpected key: encoder.layers.0.attention.weight",
                'f(key, "layer1.weight", token=layer1.weight)',
                "--max-tokens 10000000 --no-auth --fp16-full-eval",
            )
        ),
    ],
)
def test_what_is_hidden_and_what_is_not(monkeypatch, text, left):
    words = "--tokenizer bert-base-uncased --max-tokens 100000 dbPassword=hunter22"
    monkeypatch.setattr(sys, "argv", ["", *words.split(), "1b2c3d4e5f6a7b8c9d0e1f2a"])
    monkeypatch.setattr(credentials, "_known", credentials._known.__wrapped__)
    assert credentials.hidden(text) == left
