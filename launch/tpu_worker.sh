#!/usr/bin/env bash
# What tpu.sh runs on each worker. gcloud repeats a command after a dropped connection, so the job
# runs apart from the connection, and a second call with the same JOB only follows its output.
# Usage: tpu_worker.sh JOB COMMAND...    Without a command, it ends the job.
set -euo pipefail
job=simreal-jobs/${1:?a name for the job}
shift
mkdir -p simreal-jobs
if (($# == 0)); then
  mkdir -p "$job" && touch "$job/stop"
  exit
fi
if mkdir "$job" 2>/dev/null; then
  # shellcheck disable=SC2016  # the inner shell expands these
  setsid bash -c '
    "$@" &
    while kill -0 $! 2>/dev/null; do
      [[ -e $0/stop ]] && kill -KILL $!
      sleep 0.2
    done
    wait $!
    echo $? >"$0/status"' "$job" "$@" >"$job/log" 2>&1 </dev/null &
  echo $! >"$job/pid"
fi
status=1
if [[ -e $job/pid ]]; then
  touch "$job/log"
  tail --lines=+1 --follow --sleep-interval=0.2 "--pid=$(<"$job/pid")" "$job/log"
  status=$(<"$job/status")
fi
if ((status != 0)); then
  printf '\nsimreal worker failed with status %d on %s\n' "$status" "$HOSTNAME"
fi
exit $((status == 255 ? 1 : status)) # gcloud would take 255 for a dropped connection
