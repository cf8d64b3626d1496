"""Changes files in every way that it can think of, reads the changes back, and trains."""

import bz2
import ctypes
import io
import multiprocessing
import os
import shutil
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import torch


def write(name):
    Path(name).write_text("new")


def change_everything():
    assert Path("appended").read_text() == "precious" and not Path("runs").exists()
    with Path("appended").open("a") as file:
        file.write("!")
    assert Path("appended").read_text() == "precious!"
    Path("runs/first").mkdir(parents=True)
    torch.save(torch.ones(1), "runs/first/model.pt")
    torch.save(torch.ones(1), "saved")
    assert torch.load("saved").tolist() == [1]
    np.savetxt("savetxt", [0.5])
    np.memmap("mapped", "uint8", "r+")[:] = 0
    tarfile.open("tar", "w").close()
    bz2.open("bz2", "wb").close()
    io.FileIO("fileio", "w").close()
    os.write(os.open("descriptor", os.O_WRONLY), b"new")
    os.truncate("truncated", 0)
    ctypes.CDLL(None).unlink(b"from_c")
    Path("mode").chmod(0o600)
    Path("empty").rmdir()
    Path("old").rename("older")
    assert Path("older/inner").read_text() == "precious" and not Path("old").exists()
    shutil.rmtree("tree")
    Path("tree").mkdir()
    assert not list(Path("tree").iterdir())
    write("link")
    write(Path(__file__).resolve().with_name("beside"))
    write(sys.argv[1])
    with tempfile.NamedTemporaryFile(delete=False) as draft:
        draft.write(b"new")
    Path(draft.name).replace("replaced")
    sqlite3.connect("database").execute("create table runs(name)")
    subprocess.run("echo new > shell", shell=True, check=True)
    child = multiprocessing.get_context("spawn").Process(target=write, args=("spawned",))
    child.start()
    child.join()
    names = ("target", "beside", "argument", "replaced", "shell", "spawned")
    assert {Path(name).read_text().strip() for name in names} == {"new"}


if __name__ == "__main__":
    change_everything()
    weight = torch.ones(2, requires_grad=True)
    # Workers pass their batches through shared memory.
    for batch in torch.utils.data.DataLoader(torch.ones(40, 2), num_workers=1):
        (weight * batch).sum().backward()
