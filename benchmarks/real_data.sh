#!/usr/bin/env bash
# Scores the paper's recipe on real data, with one seed. docs/comparison.md has the jet's table.
# Usage: benchmarks/real_data.sh DATA OUT. DATA holds the files which that page names.
# Run again, it continues where it stopped.
set -euo pipefail
data=${1:?the folder of data files}
out=${2:?a folder for stores and runs}

# compare NAME STRIDE SIM_FILE EXP_FILE PROTOCOL...
compare() {
  local name=$1 stride=$2 sim=$3 exp=$4 runs=()
  shift 4
  simreal import --store "$out/$name/store" --domain sim --stride "$stride" --replace "$data/$sim"
  simreal import --store "$out/$name/store" --domain exp --stride "$stride" --replace "$data/$exp"
  for protocol in "$@"; do
    runs+=("$out/$name/$protocol")
    simreal train "$protocol" --config.data.store="$out/$name/store" \
      --workdir="$out/$name/$protocol" >/dev/null
  done
  simreal evaluate "${runs[@]}"
}

compare cylinder 2 wake_pairs/cylinder_sim.npz wake_pairs/cylinder_exp.npz \
  sim_only exp_only sim_to_exp joint
compare wake_and_jet 1 cfd_cylinder_wake.npz piv_jet.npz sim_to_exp joint
