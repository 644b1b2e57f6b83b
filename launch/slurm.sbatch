#!/usr/bin/env bash
# One run on several GPU nodes. It saves and requeues itself before the time limit, and after a
# preemption it resumes. Activate the environment first; give a --workdir that all nodes share.
# Usage: sbatch [--nodes=N ...] launch/slurm.sbatch PROTOCOL[:WORDS] [train flags...]
# Dry run: DRY_RUN=1 bash launch/slurm.sbatch PROTOCOL[:WORDS] [train flags...]
#SBATCH --job-name=simreal
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=TERM@180
#SBATCH --open-mode=append
set -euo pipefail
: "${1:?the arguments of simreal train}"

# This script runs on the first node, as does task 0. Each task drives all the GPUs of its node.
coordinator=${SLURMD_NODENAME:-FIRST_NODE}:$((20000 + ${SLURM_JOB_ID:-0} % 10000))
# shellcheck disable=SC2016  # each task expands its own number
task='exec python -m simreal_jax train "$@" --processes="$SLURM_NTASKS" --process-id="$SLURM_PROCID"'
# Once a task has ended, the others get a minute, so that all can exit with their own status.
command=(srun "--cpus-per-task=${SLURM_CPUS_PER_TASK:-1}" --kill-on-bad-exit=0 --wait=60
  bash -c "$task" task "$@" "--coordinator=$coordinator")
if [[ ${DRY_RUN:-} ]]; then
  echo "${command[@]@Q}"
  exit
fi

status=0
"${command[@]}" || status=$?
# On SIGTERM a run saves and exits with 130. If it was not training, it ends at once with 143.
# scancel ends this script too, so a cancelled job is not requeued.
if ((status == 130 || status == 143)); then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
