#!/usr/bin/env bash
# One run on every worker of an existing Cloud TPU VM or slice. After a preemption, make the TPU
# again and repeat the command. Keep the store and --workdir in a gs:// bucket.
# Usage: [DRY_RUN=1] launch/tpu.sh NAME ZONE PROTOCOL[:WORDS] [train flags...]
set -euo pipefail
name=${1:?the name of the TPU} zone=${2:?its zone}
: "${3:?the arguments of simreal train}"
shift 2
run() { if [[ ${DRY_RUN:-} ]]; then echo "${@@Q}"; else "$@"; fi; }
on_workers() { run gcloud compute tpus tpu-vm "$@" "--zone=$zone" --worker=all; }

scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
run git -C "$(dirname "$0")/.." archive "--output=$scratch/simreal.tar" HEAD
on_workers scp "$scratch/simreal.tar" "$name:"
# The TPU images' own Python is too old, so uv brings one. PEP 668 allows pip only --target.
on_workers ssh "$name" "--command=set -e
rm -rf simreal-source && mkdir simreal-source && tar -xf simreal.tar -C simreal-source
test -x simreal-uv/bin/uv || python3 -m pip install --quiet --target simreal-uv uv
test -d simreal-env || simreal-uv/bin/uv venv --python 3.12 simreal-env
simreal-uv/bin/uv pip install --python simreal-env --reinstall-package simreal-jax \
  './simreal-source[tpu,buckets]'"

# gcloud waits for every worker, and the others would wait for one that has failed.
worker="bash simreal-source/launch/tpu_worker.sh $(date +%s)-$$"
on_workers ssh "$name" "--command=$worker simreal-env/bin/simreal train ${*@Q} --distributed" |
  while IFS= read -r line; do
    echo "$line"
    if [[ $line == "simreal worker failed"* && ! ${stopped:-} ]]; then
      stopped=1
      on_workers ssh "$name" "--command=$worker" </dev/null || true
    fi
  done
