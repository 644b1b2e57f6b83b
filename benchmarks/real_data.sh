#!/usr/bin/env bash
# Scores the paper's recipe on a CFD wake with a PIV jet, for docs/results.md, with one seed.
# Usage: benchmarks/real_data.sh DATA OUT. DATA holds the files which that page names.
# Run again, it continues where it stopped.
set -euo pipefail
data=${1:?the folder of data files}
out=${2:?a folder for stores and runs}

simreal import --store "$out/store" --domain sim --replace "$data/cfd_cylinder_wake.npz"
simreal import --store "$out/store" --domain exp --replace "$data/piv_jet.npz"
for protocol in sim_to_exp joint; do
  simreal train "$protocol" --config.data.store="$out/store" --workdir="$out/$protocol" >/dev/null
done
simreal evaluate "$out/sim_to_exp" "$out/joint"
