"""The speed and memory of reading synthetic PIV files. Needs Linux and 6 GB of disk.

python benchmarks/importing.py SCRATCH_FOLDER [--only text,folder,memory] [--gb 2]
"""

import argparse
import io
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from report import show

import simreal_jax

GRID = 100, 150
X, Y = np.meshgrid(np.arange(GRID[1]) * 0.25, np.arange(GRID[0]) * 0.25)
Row = dict[str, Any]


def frame_text(delimiter: str, more: tuple[np.ndarray, ...] = ()) -> str:
    u, v = np.random.default_rng(0).normal(size=(2, *GRID))
    table, text = np.stack([np.ravel(c) for c in (X, Y, u, v, *more)], -1), io.StringIO()
    np.savetxt(text, table, "%.6f", delimiter)
    return text.getvalue()


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def simreal(*arguments: object) -> tuple[float, float]:
    """Runs a command, and returns its CPU seconds and its peak memory in GB."""
    command = [sys.executable, "-m", "simreal_jax", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This failed: {' '.join(command)}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9


def text(scratch: Path, _: float) -> Iterator[Row]:
    """All of `read` on a folder, against only parsing its files. The two take turns."""
    tsi = 'VARIABLES="X mm","Y mm","U m/s","V m/s","CHC" ZONE I=150, J=100, F=POINT'
    for name, header, delimiter, more in [
        ("commas", "x,y,u,v", ",", ()),
        ("spaces", "# x y u v", " ", ()),
        ("TSI", tsi, ", ", (np.where(X == Y, -1, 1),)),
    ]:
        (folder := scratch / name).mkdir()
        files, content = [folder / f"{i}.txt" for i in range(40)], frame_text(delimiter, more)
        for path in files:
            path.write_text(f"{header}\n{content}")

        def loadtxt(files: list[Path] = files, mark: str = delimiter.strip()) -> None:
            for path in files:
                np.loadtxt(path, delimiter=mark or None, skiprows=1)

        works = lambda folder=folder: simreal_jax.read(folder), loadtxt
        ours, numpy = np.median([list(map(cpu_seconds, works)) for _ in range(7)], 0) / len(files)
        times = {"ms a frame": 1e3 * ours, "loadtxt ms": 1e3 * numpy, "ratio": ours / numpy}
        yield {"case": f"text, {name}", **times}


def folder(scratch: Path, _: float) -> Iterator[Row]:
    """The whole of `simreal predict`, with its start and its compiling, by the folder's length."""
    fields = dict(zip("uv", np.random.default_rng(0).normal(size=(2, 60, 8, 8)), strict=True))
    simreal_jax.add_trajectory(scratch / "store", "exp", "a", fields)
    settings = f"data.store={scratch}/store data.frames=4 steps=1 model.dim=16 model.depth=1"
    flags = (f"--config.{setting}" for setting in settings.split())
    simreal("train", "exp_only", *flags, f"--workdir={scratch}/run")
    (frame := scratch / "frame.csv").write_text("x,y,u,v\n" + frame_text(","))
    for count in (4, 20, 20_000):
        (frames := scratch / str(count)).mkdir()
        for i in range(count):
            (frames / f"frame_{i}.csv").symlink_to(frame)
        seconds, gb = simreal("predict", scratch / "run", frames, f"--out={frames}.npz", "--force")
        if count > 4:  # the first call fills the compilation cache
            yield {"case": f"predict, {count:,} frames", "CPU s": seconds, "peak GB": gb}


def write_csv(path: Path, size: float) -> None:
    rows = frame_text(",")
    with path.open("w") as file:
        file.write("x,y,u,v,t\n")
        step = 0
        while file.tell() < size:
            file.write(rows.replace("\n", f",{step / 1000:.3f}\n"))
            step += 1


def blocks(size: float) -> tuple[np.ndarray, int]:
    """A hundred frames, and how many such blocks of u and of v make up the size."""
    block = np.random.default_rng(0).normal(size=(100, *GRID))
    return block, int(np.ceil(size / 2 / block.nbytes))


def write_npz(path: Path, size: float) -> None:
    block, count = blocks(size)
    header = {"descr": "<f8", "fortran_order": False, "shape": (100 * count, *GRID)}
    with zipfile.ZipFile(path, "w") as archive:
        for name in "uv":
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array_header_1_0(file, header)
                for _ in range(count):
                    file.write(block.tobytes())


def write_mat(path: Path, size: float) -> None:
    """MATLAB's (y, x, t), which HDF5 holds as (t, x, y)."""
    block, count = blocks(size)
    with h5py.File(path, "w", userblock_size=512) as file:
        file["x"], file["y"] = X.T, Y.T
        for name in "uv":
            array = file.create_dataset(name, (100 * count, *GRID[::-1]), "f8")
            for i in range(count):
                array[100 * i : 100 * (i + 1)] = block.swapaxes(1, 2)
        for array in file.values():
            array.attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def memory(scratch: Path, size: float) -> Iterator[Row]:
    """The whole of `simreal import` on one large file."""
    for suffix, write in {"csv": write_csv, "npz": write_npz, "mat": write_mat}.items():
        with tempfile.TemporaryDirectory(dir=scratch) as place:
            write(path := Path(place, f"large.{suffix}"), size)
            seconds, gb = simreal("import", f"--store={place}/store", "--domain=exp", path)
            case = f"import, {path.stat().st_size / 1e9:.2f} GB .{suffix}"
        yield {"case": case, "CPU s": seconds, "peak GB": gb}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--only", default="memory,folder,text")
    parser.add_argument("--gb", type=float, default=2)
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    rows = []
    # A child's peak includes what its parent held, so the parts that fill this process come last.
    for part in (p for p in (memory, folder, text) if p.__name__ in args.only.split(",")):
        with tempfile.TemporaryDirectory(dir=args.scratch) as scratch:
            rows += part(Path(scratch), 1e9 * args.gb)
    show(rows, {}, args.json)


if __name__ == "__main__":
    main()
