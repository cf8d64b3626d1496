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
