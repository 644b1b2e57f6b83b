#!/usr/bin/env bash
# Task N of the array trains run N of `simreal study ARGUMENTS --list`; the last to end reports.
# Usage: sbatch [--array=0-LAST] launch/study_array.sbatch [ARGUMENTS], with `simreal` on the path.
# Without arguments, the paper's 32 runs. Submit again to continue. DRY_RUN=1 prints the command.
#SBATCH --job-name=simreal-study
#SBATCH --array=0-31
#SBATCH --gpus=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=64G
#SBATCH --time=24:00:00
set -euo pipefail
(($#)) || set -- --out runs/paper --paper

if [[ ${DRY_RUN:-} ]]; then
  printf '%q ' simreal study "$@"
  echo "--index ${SLURM_ARRAY_TASK_ID:-0}"
else
  exec simreal study "$@" --index "${SLURM_ARRAY_TASK_ID:?submit this file with sbatch}"
fi
