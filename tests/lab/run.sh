#!/bin/sh
# run.sh MARKERS PATH...: runs the scenarios that pytest's -m selects, on two guests at a time.
set -u
markers=$1
shift
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
export GPUREADY_LAB_KEEP="${GPUREADY_LAB_KEEP:-$scratch}"

# A rollout works on one of its two guests at a time, which leaves a core free.
.venv/bin/pytest "$@" -m "($markers) and fills_a_core" --durations=5 >"$scratch/output" 2>&1 &
beside=$!
# Ctrl-C does not reach a job in the background.
trap 'kill "$beside" 2>/dev/null; exit 130' INT TERM
status=0
.venv/bin/pytest "$@" -m "($markers) and two_guests" --durations=5 || status=1
wait "$beside" || status=1
trap 'exit 130' INT TERM
cat "$scratch/output"

.venv/bin/pytest "$@" -m "($markers) and not two_guests and not fills_a_core" --durations=15 \
    --numprocesses 2 --dist loadfile || status=1
exit "$status"
