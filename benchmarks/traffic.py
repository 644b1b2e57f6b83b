"""Counts the bytes that an update would move in an H100's memory. It compiles, and runs nothing.

    python benchmarks/traffic.py                        # size Ti, with plain and with fused kernels
    python benchmarks/traffic.py joint:cylinder,S --kernels fused
    python benchmarks/traffic.py --hlo FILE ...         # what `simreal fit --hlo` has written

It needs the extra cuda, but no GPU. Each kernel is taken to write its results once and to read its
operands once, and caches are ignored. `traffic_gb` counts every operand in full. `sliced_gb` counts
only the slice, where a kernel reads no more of an operand, and so is nearer to the truth.
"""

import argparse
import json
import math
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from report import show

_NOT_KERNELS = "after-all", "bitcast", "constant", "get-tuple-element", "parameter", "tuple"


class Instruction(NamedTuple):
    """One line of the compiled program."""

    operation: str
    size: int  # of the result, in bytes
    operands: list[str]
    line: str

    def attribute(self, name: str) -> str:
        return re.search(rf"{name}=(%[^\s,]+)", self.line)[1]


Computation = dict[str, Instruction]


def read_program(text: str) -> dict[str, Computation]:
    """The computations of an HLO module by name. The main one is "ENTRY"."""
    program = {}
    for name, lines in re.findall(r"^(ENTRY|%\S+) [^\n]*\{\n(.*?)^\}", text, re.M | re.S):
        program[name] = {}
        for line in lines.splitlines():
            result, _, definition = line.partition(" = ")
            if call := re.search(r" ([a-z-]+)\(([^)]*)\)", definition):
                arrays = re.findall(r"([a-z]\w*)\[([\d,]*)\]", definition[: call.start()])
                size = sum(_bytes(*array) for array in arrays)
                operands = re.findall(r"%[^\s,]+", call[2])
                program[name][result.split()[-1]] = Instruction(call[1], size, operands, line)
    return program


def _bytes(dtype: str, lengths: str) -> int:
    bits = re.search(r"\d+", dtype)
    return (int(bits[0]) // 8 if bits else 1) * math.prod(json.loads(f"[{lengths}]"))


def count(program: dict[str, Computation], name: str = "ENTRY") -> np.ndarray:
    """The kernels of a computation, their bytes with whole operands, and with slices."""
    total, body = np.zeros(3), program[name]
    for each in body.values():
        if each.operation == "while":
            trips = re.search(r"known_trip_count\D+(\d+)", each.line)[1]
            total += int(trips) * count(program, each.attribute("body"))
        elif each.operation == "call":
            total += count(program, each.attribute("to_apply"))
        elif each.operation == "conditional":
            sys.exit("error: the program has a conditional, so its traffic depends on the data.")
        elif each.operation not in _NOT_KERNELS:
            whole = sliced = {operand: body[operand].size for operand in each.operands}
            if each.operation == "fusion":
                inside = program[each.attribute("calls")]
                sliced = {
                    each.operands[int(re.search(r"parameter\((\d+)", p.line)[1])]: _read(inside, n)
                    for n, p in inside.items()
                    if p.operation == "parameter"
                }
            total += 1, each.size + sum(whole.values()), each.size + sum(sliced.values())
    return total


def _read(fusion: Computation, name: str) -> int:
    """How many bytes of this value the fusion needs."""
    users = {n: user for n, user in fusion.items() if name in user.operands}
    if not users or any(user.operation not in ("slice", "bitcast") for user in users.values()):
        return fusion[name].size
    return min(fusion[name].size, sum(_read(fusion, user) for user in users))


def traffic(hlo: Path) -> dict[str, Any]:
    kernels, whole, sliced = count(read_program(hlo.read_text()))
    return {"traffic_gb": whole / 1e9, "sliced_gb": sliced / 1e9, "launches": int(kernels)}


def compiled(setting: str, kernels: str) -> dict[str, Any]:
    """Runs `simreal fit`, and counts the program that it writes."""
    with tempfile.TemporaryDirectory() as folder:
        hlo = Path(folder, "step.txt")
        flags = "--device=h100", f"--config.kernels={kernels}", f"--hlo={hlo}", "--json"
        output = subprocess.check_output(
            [sys.executable, "-m", "simreal_jax", "fit", setting, *flags]
        )
        memory = max(stage["needed_gb"] for stage in json.loads(output.splitlines()[-1])["stages"])
        return {"setting": setting, "kernels": kernels, "memory_gb": memory, **traffic(hlo)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("settings", nargs="*", default=["joint:cylinder"], metavar="PROTOCOL[:WORDS]")
    add("--kernels", nargs="+", default=["plain", "fused"], choices=("plain", "fused"))
    add("--hlo", nargs="+", type=Path, metavar="FILE", help="count these, and compile nothing")
    add("--json", action="store_true", help="end with a line of JSON")
    args = parser.parse_args()
    if args.hlo:
        rows = [{"file": str(file), **traffic(file)} for file in args.hlo]
    else:
        rows = [compiled(each, kernels) for each in args.settings for kernels in args.kernels]
    print("These figures come from compiling for an H100. Nothing was run.")
    show(rows, rows[0], args.json)


if __name__ == "__main__":
    main()
