"""Writing a report where the user asked for it."""

import sys

import pytest

from gradmatrix.files import write_atomically


@pytest.mark.skipif(sys.platform == "win32", reason="it has no /dev/stdout")
def test_a_link_to_redirected_output_is_written_to_and_not_replaced(tmp_path, capfd):
    (link := tmp_path / "stdout").symlink_to("/dev/fd/1")
    print("before")
    write_atomically(link, "report")
    assert link.is_symlink() and capfd.readouterr().out == "before\nreport"


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such modes")
def test_a_linked_file_keeps_its_link_and_its_mode(tmp_path):
    (shared := tmp_path / "shared.txt").touch(0o600)
    (link := tmp_path / "accepted.txt").symlink_to(shared)
    write_atomically(link, "new")
    assert link.is_symlink() and shared.read_text() == "new"
    assert shared.stat().st_mode & 0o777 == 0o600
