"""A watched script changes nothing of the user's, however it writes and however it ends."""

import os
import shutil
import signal
import subprocess
import sys
import textwrap
import uuid
from contextlib import suppress

import psutil
import pytest

from machines import MACHINES, after, needs_namespaces
from support import ROOT, call, finish, slow, start, wait_for

FILES = "appended saved savetxt mapped tar bz2 fileio descriptor truncated from_c mode target"
FILES = [*FILES.split(), "beside", "argument", "replaced", "shell", "spawned"]
TRAIN = """
import torch
w = torch.ones(2, requires_grad=True)
for _ in range(20): (w * w).sum().backward()
"""

pytestmark = needs_namespaces


def state(folder):
    found = {}
    for path in (folder, *folder.rglob("*")):
        status = path.lstat()
        small = path.is_file() and status.st_size < 1 << 20
        found[path] = (
            status.st_mode,
            status.st_mtime_ns,
            status.st_size,
            small and path.read_bytes(),
        )
    return found


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "my work, v2: [ü]"
    for name in (*FILES, "old/inner", "tree/inner"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("precious")
    (folder / "empty").mkdir()
    (folder / "database").touch()
    (folder / "link").symlink_to(folder / "target")
    shutil.copy(ROOT / "tests" / "scripts" / "writer.py", folder)
    return folder


@pytest.fixture
def diagnose(project, python_of):
    def diagnose(body, *options, machine="here", command=None, **how):
        (project / "train.py").write_text(textwrap.dedent(body) + TRAIN)
        arguments = ("diagnose", "--json", "--python", python_of("1.4"), *options, "train.py")
        return call(*arguments, cwd=project, command=command or MACHINES[machine][1], **how)

    return diagnose


@pytest.mark.parametrize(
    "machine", ["here", *slow("without-root", "no-namespaces", "no-overlay-nor-landlock")]
)
def test_no_way_of_writing_gets_through(project, python_of, machine):
    method, command = MACHINES[machine]
    before = state(project)
    arguments = ("--json", "--python", python_of("1.4"), "writer.py", "--", project / "argument")
    result = call("diagnose", *arguments, cwd=project, command=command)
    assert (result.status, result.json["steps"]) == (0, 10), result.text
    assert state(project) == before
    assert result.json["isolation"]["method"] == method
    assert {str(project / name) for name in FILES} <= set(result.json["protected"])


@pytest.mark.slow
@pytest.mark.parametrize("method", ["overlay", "copy"])
def test_each_run_of_compare_starts_from_the_same_files(project, python_of, tmp_path, method):
    python_of("1.4"), python_of("1.5")
    before = state(project)
    options = ("--torch", "1.4,1.5", "--isolation", method, "--keep-files", tmp_path / "kept")
    result = call("compare", "--json", *options, "writer.py", "--", "argument", cwd=project)
    assert (result.json["verdict"], result.json["runs"]) == ("same", 4), result.text
    assert state(project) == before
    assert (tmp_path / "kept/run-4/appended").read_text() == "precious!"


@pytest.mark.slow
@pytest.mark.parametrize("machine", ["here", "without-root"])
def test_the_overlay_covers_the_rest_of_the_machine(diagnose, tmp_path, machine):
    name = f"test-{uuid.uuid4().hex}"
    places = [tmp_path / name, *(f"{top}/{name}" for top in ("/var/tmp", "/dev/shm", ROOT))]
    (tmp_path / name).write_text("precious")
    body = "".join(f"open({str(place)!r}, 'w').write('new')\n" for place in places)
    result = diagnose(body, machine=machine)
    assert (result.status, result.json["isolation"]["not_covered"]) == (0, [])
    assert (tmp_path / name).read_text() == "precious"
    assert not any(map(os.path.exists, places[1:]))


@pytest.mark.slow
def test_a_disk_mounted_inside_the_project_is_covered(diagnose, project, tmp_path):
    (tmp_path / "disk").mkdir()
    (tmp_path / "disk" / "data").write_text("precious")
    body = """
        for name in ("empty/data", "saved", "old/inner"):
            assert open(name).read() == "precious"
            open(name, "w").write("new")
    """
    result = diagnose(body, command=after(f"mount --bind '{tmp_path}/disk' empty"))
    assert (result.status, result.json["isolation"]["method"]) == (0, "overlay"), result.text
    paths = (tmp_path / "disk/data", project / "saved", project / "old/inner")
    assert {path.read_text() for path in paths} == {"precious"}


@pytest.mark.slow
@pytest.mark.parametrize("machine", ["here", "no-namespaces"])
def test_a_data_set_is_read_and_not_copied(diagnose, project, machine):
    with (project / "data").open("wb") as file:
        file.write(b"rows")
        file.truncate(500 << 30)
    result = diagnose("assert open('data', 'rb').read(4) == b'rows'", machine=machine)
    assert result.status == 0, result.text


def test_where_nothing_confines_a_script_it_is_not_run(diagnose, project):
    body = "print('STARTED'); open('saved', 'w').write('new')"
    refused = diagnose(body, machine="nothing")
    assert refused.status == 2 and "STARTED" not in refused.text
    assert "no Landlock" in refused.text and "--isolation none" in refused.text
    assert (project / "saved").read_text() == "precious"
    result = diagnose(body, "--isolation", "none", machine="nothing")
    assert (result.status, (project / "saved").read_text()) == (0, "new")
    assert result.json["isolation"]["changed"] == [str(project / "saved")]


ESCAPES = """
import os
for escape in (
    lambda: open({path!r}, "w"),
    lambda: os.truncate({path!r}, 0),
    lambda: os.open({path!r}, os.O_RDONLY | os.O_TRUNC),
    lambda: os.unlink({path!r}),
    lambda: os.rename({path!r}, "taken"),
):
    try:
        escape()
    except OSError:
        continue
    raise SystemExit("it got through")
"""


@pytest.mark.slow
@pytest.mark.parametrize("machine", ["no-namespaces", "no-overlay-nor-landlock"])
def test_a_write_outside_the_copy_is_refused(diagnose, tmp_path, machine):
    (notes := tmp_path / "notes").write_text("precious")
    body = ESCAPES.format(path=str(notes)) + "open('../notes', 'w')"
    result = diagnose(body, machine=machine, traceback=True)
    assert (result.status, result.json["error"]["place"]["source"]) == (2, "open('../notes', 'w')")
    assert "--allow-writes" in result.text
    assert notes.read_text() == "precious"


@pytest.mark.parametrize("version", [1, 2, 3])
def test_every_version_of_landlock_keeps_a_file_whole(tmp_path, version):
    (notes := tmp_path / "notes").write_text("precious")
    (tmp_path / "own").mkdir()
    confined = (
        "from gradmatrix.worker.isolation.confine import landlock\n"
        f"landlock(['.'], {version})\nopen('new', 'w').write('new')"
    )
    command = [sys.executable, "-c", confined + ESCAPES.format(path=str(notes))]
    done = subprocess.run(command, cwd=tmp_path / "own", capture_output=True, text=True)
    if "Landlock: " in done.stderr:
        pytest.skip("this kernel has no such Landlock")
    assert (done.returncode, notes.read_text()) == (0, "precious"), done.stderr
    assert (tmp_path / "own/new").read_text() == "new"


def test_in_a_copy_the_cache_can_be_read_and_locked_but_does_not_change(
    diagnose, project, tmp_path
):
    cache = tmp_path / "cache"
    for name in ("runs/best.pt", "huggingface/hub/blob", "huggingface/hub/blob.lock"):
        (cache / name).parent.mkdir(parents=True, exist_ok=True)
        (cache / name).write_text("precious")
    (project / "ckpt").symlink_to(cache / "runs")
    before = state(cache)
    body = """
        import os
        hub = os.environ["XDG_CACHE_HOME"] + "/huggingface/hub"
        open(f"{hub}/blob.lock", "w"), open(f"{hub}/another", "w")
        assert open(f"{hub}/blob").read() == "precious"
        open("ckpt/best.pt", "w")
    """
    env = {"XDG_CACHE_HOME": cache, "GRADMATRIX_HOME": tmp_path / "home"}
    result = diagnose(body, "--isolation", "copy", env=env, traceback=True)
    assert result.json["error"]["place"]["source"] == 'open("ckpt/best.pt", "w")'
    assert state(cache) == before


def test_in_a_copy_a_path_is_followed_wherever_it_stands_in_an_argument(python_of, tmp_path):
    for name in "abcd":
        (tmp_path / name).write_text("precious")
    paths = "re.findall('/[^,:\\\\]]+', ','.join(sys.argv[1:]))"
    (tmp_path / "train.py").write_text(f"import re, sys\nfor p in {paths}: open(p, 'w')\n{TRAIN}")
    words = [f"out={tmp_path}/a", f"+io.logs=[{tmp_path}/b,{tmp_path}/c]", f"--to={tmp_path}/d"]
    options = ("--json", "--isolation", "copy", "--python", python_of("1.4"))
    result = call("diagnose", *options, "train.py", "--", *words, cwd=tmp_path)
    assert (result.status, result.json["protected"]) == (0, [str(tmp_path / n) for n in "abcd"])


def test_in_a_copy_findings_name_the_users_own_files(diagnose, project):
    body = "import torch; y = torch.ones(1, requires_grad=True).exp(); y.add_(1); y.backward()"
    result = diagnose(body, "--isolation", "copy", traceback=True)
    (finding,) = result.json["findings"]
    assert f'File "{project / "train.py"}"' in result.err
    assert finding["mutated"]["file"] == str(project / "train.py")


def test_an_overlay_that_was_insisted_on_is_not_replaced(diagnose, project):
    result = diagnose("open('saved', 'w')", "--isolation", "overlay", machine="no-namespaces")
    assert result.status == 2 and "the script was not run" in result.err
    assert (project / "saved").read_text() == "precious"


@pytest.mark.slow
@pytest.mark.parametrize("method", ["overlay", "copy"])
def test_files_are_kept_or_really_written_only_on_request(diagnose, project, method):
    body = "for name in ('saved', 'tree/new', 'empty/new'): open(name, 'w').write('new')"
    options = ("--isolation", method, "--keep-files", "kept", "--allow-writes", "empty")
    result = diagnose(body, *options)
    assert "--allow-writes (empty)" in result.json["isolation"]["not_covered"][-1]
    found = {str(path.relative_to(project)) for path in project.rglob("new")}
    assert found == {"empty/new", "kept/tree/new"}
    assert [(project / n).read_text() for n in ("saved", "kept/saved")] == ["precious", "new"]
    again = diagnose(body, *options)
    assert again.status == 2 and "not an empty folder" in again.err


def marked(mark):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            found += [process] * any(mark in word for word in process.cmdline())
    return found


@pytest.mark.slow
@pytest.mark.parametrize("method", ["overlay", "copy"])
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGHUP, signal.SIGKILL])
def test_a_kill_leaves_no_file_and_no_process(project, python_of, tmp_path, method, stop):
    python_of("1.4"), python_of("1.5")
    mark = uuid.uuid4().hex
    (project / "train.py").write_text(
        "import subprocess, sys, time, torch\ntorch.save(1, 'saved'); torch.save(1, 'new')\n"
        f"subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(600) # {mark}'],"
        " start_new_session=True)\ntime.sleep(600)"
    )
    (scratch := tmp_path / "scratch").mkdir()
    before = state(project)
    arguments = ("compare", "--torch", "1.4,1.5", "--isolation", method, "train.py")
    process = start(*arguments, cwd=project, env={"TMPDIR": scratch})
    wait_for(lambda: marked(mark))
    os.killpg(process.pid, stop)
    assert finish(process).status == (130 if stop == signal.SIGINT else -stop)
    wait_for(lambda: not (marked(mark) or marked(str(scratch)) or list(scratch.iterdir())), 20)
    assert state(project) == before


def test_killing_the_helpers_too_leaves_nothing_of_an_overlay(project, python_of, tmp_path):
    mark = uuid.uuid4().hex
    (project / "train.py").write_text(f"import os; os.system('sleep 600; echo {mark}')")
    (scratch := tmp_path / "scratch").mkdir()
    arguments = ("diagnose", "--python", python_of("1.4"), "train.py")
    process = start(*arguments, cwd=project, env={"TMPDIR": scratch})
    wait_for(lambda: marked(mark))
    for member in (*psutil.Process(process.pid).children(), process):
        member.kill()
    finish(process)
    wait_for(lambda: not (marked(mark) or list(scratch.iterdir())), 20)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["overlay", "copy"])
def test_what_the_script_started_ends_with_it(diagnose, method):
    mark = uuid.uuid4().hex
    body = f"import os; os.system('setsid sh -c \"sleep 600; echo {mark}\" &')"
    assert diagnose(body, "--isolation", method).status == 0
    assert not marked(mark)


@pytest.mark.parametrize(
    ("machine", "options", "verdict", "content"),
    [
        ("here", [], "ok", "precious"),
        ("no-namespaces", [], "not-run", "precious"),
        ("nothing", [], "not-run", "precious"),
        *(
            pytest.param(*row, marks=pytest.mark.slow)
            for row in [
                ("without-root", ["--spawn"], "ok", "precious"),
                ("no-overlay-nor-landlock", [], "not-run", "precious"),
                ("nothing", ["--isolation", "none"], "ok", "new"),
            ]
        ),
    ],
)
def test_a_plain_script_under_run_changes_nothing_either(
    python_of, project, machine, options, verdict, content
):
    path = project / "report.py"
    path.write_text(
        f"open('own', 'w')\nopen({str(project / 'saved')!r}, 'w').write('new')\n{TRAIN}"
    )
    where = ("--json", "--device", "cpu", "--python", python_of("1.4"))
    result = call("run", path, *where, *options, cwd=project, command=MACHINES[machine][1])
    assert (result.verdicts, (project / "saved").read_text()) == ({"broken": verdict}, content)
    if verdict == "not-run":
        assert result.status == 2 and "--isolation none" in result.cells["broken"]["reason"]
