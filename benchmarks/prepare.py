"""The speed and memory of `simreal prepare` on synthetic Arrow shards. Needs Linux and 5 GB.

python benchmarks/prepare.py SCRATCH_FOLDER
"""

import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

# Times the conversion alone, without the interpreter's start.
CONVERT = """
import sys, time, pyarrow
from pathlib import Path
from simreal_jax.sources.realpdebench.prepare import prepare
start = time.perf_counter()
prepare("cylinder", Path(sys.argv[1]), Path(sys.argv[2]), sim_stride=int(sys.argv[3]))
print(time.perf_counter() - start)
"""


def write_domain(root: Path, kind: str, count: int, shape: tuple[int, int, int]) -> list[Path]:
    """`count` shards, each with one random trajectory."""
    folder, rng = root / "cylinder" / "hf_dataset" / kind, np.random.default_rng(0)
    folder.mkdir(parents=True)
    shards = [folder / f"data-{i:05}-of-{count:05}.arrow" for i in range(count)]
    for i, shard in enumerate(shards):
        row = {name: [rng.random(shape, np.float32).tobytes()] for name in "uvp"}
        sizes = {f"shape_{axis}": [n] for axis, n in zip("thw", shape, strict=True)}
        batch = pa.record_batch({"sim_id": [f"{i}.h5"], **row, **sizes})
        with pa.ipc.new_stream(str(shard), batch.schema) as stream:
            stream.write_batch(batch)
    state = {"_data_files": [{"filename": shard.name} for shard in shards]}
    (folder / "state.json").write_text(json.dumps(state))
    index = [{"sim_id": f"{i}.h5", "time_id": 0} for i in range(count)]
    (folder.parent / f"train_index_{kind}.json").write_text(json.dumps(index))
    os.sync()
    return shards


def convert(source: Path, stride: int) -> dict[str, float]:
    """The median seconds of three conversions, and their peak of allocated (unmapped) memory."""
    seconds, peak = [], 0
    for _ in range(3):
        command = [sys.executable, "-c", CONVERT, source / "store", source, str(stride)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
            while child.poll() is None:
                status = Path(f"/proc/{child.pid}/status").read_text().partition("RssAnon:")[2]
                peak = max(peak, int(status.split()[0]) if status else 0)
                time.sleep(0.01)
            seconds.append(float(child.communicate()[0]))
        shutil.rmtree(source / "store")
        os.sync()
    return {"seconds": float(np.median(seconds)), "allocated_mb": peak * 1024 / 1e6}


def copy(shard: Path) -> dict[str, float]:
    """The median seconds of three copies. Like the conversion, they do not wait for the disk."""
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        target = shutil.copyfile(shard, shard.with_suffix(".copy"))
        seconds.append(time.perf_counter() - start)
        target.unlink()
        os.sync()
    return {"seconds": float(np.median(seconds))}


def main(scratch: str) -> None:
    results = {}
    for count, shape in [(1, (3990, 128, 256)), (100, (40, 8, 8)), (1000, (40, 8, 8))]:
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            source = Path(folder).resolve()
            shards = write_domain(source, "numerical", count, shape)
            write_domain(source, "real", 1, (40, 8, 8))
            if count == 1:
                results["copy of a real-size shard"] = copy(shards[0])
                results["real-size shard, stride 2"] = convert(source, 2)
                results["real-size shard, stride 1"] = convert(source, 1)
            else:
                results[f"{count} tiny trajectories"] = convert(source, 2)
    for name, figures in results.items():
        print(f"{name:28}", "  ".join(f"{key} {value:.2f}" for key, value in figures.items()))
    print(json.dumps({"machine": platform.machine(), "cores": os.cpu_count(), **results}))


if __name__ == "__main__":
    main(*sys.argv[1:] or ["."])
