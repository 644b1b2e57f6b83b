#!/usr/bin/env bash
# The whole GPU comparison: Ti and S at the paper's shapes beside the PyTorch original, as shipped
# and at its best, then a short real run for the share of time spent waiting for data.
# Usage: benchmarks/gpu.sh MORPH OUT, in an environment with this package's cuda extra and PyTorch.
# MORPH is a checkout of github.com/lanl/MORPH.
set -euo pipefail
morph=${1:?a checkout of lanl/MORPH} out=${2:?a folder for the results}
benchmarks=$(dirname "$0")
mkdir -p "$out"
python "$benchmarks/step.py" --size Ti S --kernels auto plain --morph "$morph" --device gpu \
  --seconds 2 --json | tee "$out/step.txt"
python "$benchmarks/pipeline.py" "$out" Ti | tee "$out/pipeline.txt"
