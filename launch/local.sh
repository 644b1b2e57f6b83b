#!/usr/bin/env bash
# One run in N processes on this machine, joined on loopback.
# Usage: [DRY_RUN=1] [PORT=29500] [GPU_EACH=1] launch/local.sh N PROTOCOL[:WORDS] [train flags...]
# GPU_EACH=1 gives process i GPU i. One process drives all local GPUs without this script.
set -euo pipefail
processes=${1:?the number of processes, then the arguments of simreal train}
shift
pids=()
for ((i = 0; i < processes; i++)); do
  command=(env ${GPU_EACH:+"JAX_LOCAL_DEVICE_IDS=$i"} "${PYTHON:-python}" -m simreal_jax train "$@"
    "--coordinator=127.0.0.1:${PORT:-29500}" "--processes=$processes" "--process-id=$i")
  if [[ ${DRY_RUN:-} ]]; then
    echo "${command[@]@Q}"
  else
    "${command[@]}" &
    pids+=($!)
  fi
done

# During training, a signal to one process makes all save and exit with 130. Any other end of a
# process ends the rest.
trap 'signalled=1; kill -TERM "${pids[@]}" 2>/dev/null || true' INT TERM
status=0
while [[ $(jobs -pr) ]]; do
  signalled=
  wait -n && code=0 || code=$?
  if ((code != 0 && code != 130)) && [[ ! $signalled ]]; then
    status=$code
    kill -KILL "${pids[@]}" 2>/dev/null || true
    exit "$status"
  fi
done
for pid in "${pids[@]}"; do
  wait "$pid" || status=$?
done
exit "$status"
