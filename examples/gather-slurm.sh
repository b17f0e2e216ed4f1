#!/bin/sh
# Gathers snapshots with Slurm, as root:  gather-slurm.sh COLLECTOR NODES FOLDER [options of srun]
# Every node gets a file, which for one that gave no snapshot says why.
set -eu
export collector="$1" folder="$3"
names=$(scontrol show hostnames "$2")
shift 3

# It must be new, or an earlier run's file could stand in for a node that is now dead.
mkdir -m 700 "$folder"
for name in $names; do : >"$folder/$name"; done

# A job's cgroup hides the GPUs that it was not given, and a service of systemd's sees them all.
export on_node='
    if [ -d /run/systemd/system ]; then set -- systemd-run --quiet --pipe --wait --collect; fi
    exec "$@" python3 -I -S -B -'

# A job for each node: with one job for all, a single dead or full node would stop it.
echo "$names" | xargs -P "${PARALLEL:-64}" -I @NODE@ sh -c '
    timeout --verbose --kill-after=10 "${SECONDS_A_NODE:-300}" \
        srun --job-name=gpuready --nodelist="$0" --nodes=1 --ntasks=1 --chdir=/ \
        --immediate=60 --time=5 "$@" /bin/sh -c "$on_node" <"$collector" >"$folder/$0" 2>&1 || true
' @NODE@ "$@"
