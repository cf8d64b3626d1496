"""The one launcher."""

import os
import sys
import tempfile

import pytest

from gradmatrix.runner import drive, process
from support import alive, wait_for


def run(code, seconds=60):
    return process.run([sys.executable, "-c", code], os.environ, None, seconds)


@pytest.mark.parametrize(
    ("code", "answer"),
    [
        ("print(1); print(2)", (True, "2")),
        ("raise KeyError(3)", (False, "KeyError: 3")),
        ("raise SystemExit(4)", (False, "it ended with status 4")),
    ],
)
def test_it_gives_the_last_line_or_the_reason(code, answer):
    assert run(code) == answer


@pytest.mark.skipif(sys.platform == "win32", reason="its sockets have no path")
@pytest.mark.parametrize(("letter", "fits"), [("x", True), ("\u4e2d", False)])
def test_the_room_for_a_socket_is_counted_in_bytes(monkeypatch, letter, fits):
    usual = "/" + letter * 20
    monkeypatch.setattr(tempfile, "tempdir", usual)
    assert drive._temporary() == (usual if fits else "/tmp")


def test_a_time_limit_ends_the_process_and_its_daemon(tmp_path):
    code = f"""
import subprocess, time
daemon = subprocess.Popen(["sleep", "600"], start_new_session=True)
print(daemon.pid, file=open({str(tmp_path / "pid")!r}, "w"), flush=True)
time.sleep(600)
"""
    assert run(code, seconds=2) == (False, "it was still running after 2 s")
    wait_for(lambda: not alive(int((tmp_path / "pid").read_text())), seconds=10)
