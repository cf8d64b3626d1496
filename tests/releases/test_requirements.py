"""`-r` means what it means to pip, against indexes of the test's own."""

import subprocess
import threading
from contextlib import ExitStack

import pytest

from local_index import LocalIndex
from support import call, slow, snapshot

SCRIPT = """
import sys, torch
for name in sys.argv[1:]:
    print("HAS", name, __import__(name).VERSION, ".", file=sys.stderr)
w = torch.ones(2, requires_grad=True)
(w * w).sum().backward()
"""
# Like setuptools, it writes into the source folder.
BACKEND = """
import os, zipfile
def build(folder, files):
    open("built-here", "w")
    info = {"METADATA": "Metadata-Version: 2.1\\nName: mine\\nVersion: 1\\n"
            "Requires-Dist: lib<3\\nRequires-Dist: torch==9.9\\n",
            "WHEEL": "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n", "RECORD": ""}
    files.update((f"mine-1.dist-info/{name}", text) for name, text in info.items())
    with zipfile.ZipFile(f"{folder}/mine-1-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    return "mine-1-py3-none-any.whl"
def build_wheel(folder, *_, **__): return build(folder, {"mine.py": open("src/mine.py").read()})
def build_editable(folder, *_, **__): return build(folder, {"mine.pth": os.path.abspath("src")})
"""
PROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'


def add(index, name, version, origin="", **how):
    index.add(name, version, {f"{name}.py": f"VERSION = '{version}{origin}'"}, **how)


@pytest.fixture
def indexes():
    with ExitStack() as stack:
        public, private = (stack.enter_context(LocalIndex()) for _ in range(2))
        for index in (public, private):
            threading.Thread(target=index.serve_forever, args=(0.05,), daemon=True).start()
            stack.callback(index.shutdown)
        for version in ("1", "2", "3"):
            add(public, "lib", version)
            add(public, "picky", version, requires=[f"torch>={'1' if version == '1' else '2'}"])
        add(public, "app", "1", requires=["lib"])
        add(private, "lib", "2", "-private", requires=["numpy>=1"])
        yield public, private


@pytest.fixture
def diagnose(indexes, python_of, tmp_path):
    project = tmp_path / "my project"
    (project / "more").mkdir(parents=True)
    (project / "train.py").write_text(SCRIPT)

    def diagnose(files, *options, imports="lib", encoding="utf-8"):
        for name, text in files.items():
            (project / name).parent.mkdir(parents=True, exist_ok=True)
            (project / name).write_text(text, encoding=encoding)
        env = {"GRADMATRIX_HOME": tmp_path / "home", "PIP_INDEX_URL": indexes[0].url}
        env |= dict.fromkeys(("UV_DEFAULT_INDEX", "UV_INDEX_URL", "GRADMATRIX_INDEX_URL"), "")
        arguments = ("--python", python_of("1.4"), *["-r", "all.txt"] * bool(files), *options)
        words = ("train.py", "--", *imports.split())
        return call("diagnose", *arguments, *words, cwd=project, env=env, traceback=True)

    diagnose.project = project
    return diagnose


@pytest.mark.parametrize(
    "files",
    [
        {"all.txt": "lib<3\napp\nlib>=1"},
        {"all.txt": "-r more/base.txt", "more/base.txt": "-c c.txt\napp", "more/c.txt": "lib<3"},
    ],
)
def test_every_bound_and_constraint_holds(diagnose, files):
    assert "HAS lib 2 " in diagnose(files).text


def test_what_the_release_decides_is_dropped_from_a_file_as_windows_saves_it(diagnose):
    pins = "torch==9.9+cu999 torchvision==9 triton==9 cuda-bindings==9 cuda-toolkit[all]==9"
    lines = ["# é", *pins.split(), "nvidia-cublas-cu12==9", "Picky  # why", "absent; os_name=='nt'"]
    result = diagnose({"all.txt": "\r\n".join(lines)}, imports="picky", encoding="utf-16")
    assert result.status == 0 and "HAS picky 1 " in result.text, result.text


def test_a_pin_that_needs_another_torch_is_refused(diagnose):
    result = diagnose({"all.txt": "picky==3"}, imports="picky")
    assert result.status == 2 and "picky 3 needs torch>=2" in result.text


def test_the_files_own_index_outweighs_the_users_and_is_part_of_the_key(diagnose, indexes):
    public, private = indexes
    assert "HAS lib 2 " in diagnose({"all.txt": "lib==2"}).text
    public.downloads.clear()
    assert "HAS lib 2-private" in diagnose({"all.txt": f"-i {private.url}\nlib==2"}).text
    assert "HAS lib 3 " in diagnose({}, "--with", "lib").text
    assert "HAS lib 2-private" in diagnose({}, "--with", "lib", "--index-url", private.url).text
    assert public.downloads == ["lib-3-py3-none-any.whl"]


def test_a_wrong_hash_stops_the_install(diagnose):
    result = diagnose({"all.txt": f"lib==1 --hash=sha256:{'0' * 64}"})
    assert result.status == 2 and "Hash mismatch" in result.text


@pytest.mark.parametrize("isolation", ["overlay", *slow("copy")])
@pytest.mark.parametrize("line", ["-e .", *slow(".")])
def test_a_local_package_is_built_with_no_write_to_its_folder(diagnose, line, isolation):
    files = {"all.txt": line, "backend.py": BACKEND, "pyproject.toml": PROJECT}
    for edition in ("first", "second"):
        files["src/mine.py"] = f"VERSION = '{edition}'"
        result = diagnose(files, "--isolation", isolation, imports="mine lib")
        assert f"HAS mine {edition} . HAS lib 2 " in result.text, result.text
        assert set(snapshot(diagnose.project)) == {"train.py", *files}


@pytest.mark.slow
def test_a_package_comes_from_a_repository(diagnose, tmp_path):
    (repository := tmp_path / "repository" / "src").mkdir(parents=True)
    for name, text in {
        "backend.py": BACKEND,
        "pyproject.toml": PROJECT,
        "src/mine.py": "VERSION = 7",
    }.items():
        (repository.parent / name).write_text(text)
    commit = "git init -q && git add . && git -c user.name=t -c user.email=t@t commit -qm t"
    subprocess.run(commit, shell=True, cwd=repository.parent, check=True)
    result = diagnose({"all.txt": f"mine @ git+{repository.parent.as_uri()}"}, imports="mine")
    assert "HAS mine 7 " in result.text, result.text


@pytest.mark.parametrize("line", ["lib @ git+{}/x.git", "-i {}\nabsent", "lib @ @ {}"])
def test_a_password_in_a_file_is_never_printed(diagnose, indexes, line):
    address = indexes[1].url.replace("//", "//me:s3same-open@")
    result = diagnose({"all.txt": line.format(address)})
    assert result.status == 2 and "s3same" not in result.text
