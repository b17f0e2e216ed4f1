#!/bin/sh
# run.sh MARKERS PATH...: runs the scenarios that pytest's -m selects, on two guests at a time.
set -u
markers=$1
shift
prepared=$(mktemp -d)
trap 'rm -r "$prepared"' EXIT
export GPUREADY_LAB_KEEP="${GPUREADY_LAB_KEEP:-$prepared}"

status=0
.venv/bin/pytest "$@" -m "($markers) and not two_guests" --durations=15 \
    --numprocesses 2 --dist loadfile || status=1
.venv/bin/pytest "$@" -m "($markers) and two_guests" --durations=15 || status=1
exit "$status"
