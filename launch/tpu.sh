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
# The TPU images' own Python is too old, so uv brings one.
on_workers ssh "$name" "--command=set -e
rm -rf simreal-source && mkdir simreal-source && tar -xf simreal.tar -C simreal-source
python3 -m pip install --quiet --user uv
test -d simreal-env || python3 -m uv venv --python 3.12 simreal-env
python3 -m uv pip install --python simreal-env './simreal-source[tpu,buckets]'"
on_workers ssh "$name" "--command=simreal-env/bin/simreal train ${*@Q} --distributed"
