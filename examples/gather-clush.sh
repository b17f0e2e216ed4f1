#!/bin/sh
# Gathers snapshots with ClusterShell:  gather-clush.sh COLLECTOR NODES FOLDER [options of clush]
# Every node gets a file, which for one that gave no snapshot says why.
set -eu
collector=$1 nodes=$2 folder=$3
shift 3

# It must be new, or an earlier run's file could stand in for a node that is now dead.
mkdir -m 700 "$folder"
names=$(nodeset --expand "$nodes")
for name in $names; do : >"$folder/$name"; done

as_root='if [ "$(id -u)" != 0 ]; then set -- sudo -n; fi'
# A login may be in a cgroup that hides GPUs, and a service of systemd's is not.
outside='if [ -d /run/systemd/system ]; then
    set -- "$@" systemd-run --quiet --pipe --wait --collect
fi'

PYTHONUNBUFFERED=1 clush -w "$nodes" --color=never --connect_timeout=10 --command_timeout=180 "$@" \
    "$as_root; $outside; exec \"\$@\" python3 -I -S -B -" <"$collector" 2>&1 |
    folder=$folder awk '{
        sub(/^clush: /, "")
        file = ENVIRON["folder"] "/" substr($1, 1, length($1) - 1)
        is_node = $1 ~ /^[^\/]+:$/ && (getline first <file) >= 0
        close(file)
        if (is_node) { print >>file; close(file) } else print "clush: " $0 >"/dev/stderr"
    }'
