#!/bin/sh
# Gathers snapshots with Kubernetes:  gather-kubernetes.sh MANIFEST FOLDER
# MANIFEST is from `gpuready collector INVENTORY --kubernetes-jobs`.
# Every node gets a file, which for one that gave no snapshot says why.
set -eu
manifest=$1
export folder="$2"

# It must be new, or an earlier run's file could stand in for a node that is now dead.
mkdir -m 700 "$folder"

# Nor may an earlier run's Job.
remove() { kubectl delete -f "$manifest" --ignore-not-found --wait=false >/dev/null; }
remove
trap remove EXIT
trap 'exit 130' HUP INT TERM
jobs=$(kubectl create -f "$manifest" -o go-template='{{if eq .kind "Job"}}
{{- .metadata.namespace}} {{.metadata.name}} {{index .metadata.annotations "gpuready/file"}}
{{end}}')
echo "$jobs" | while read -r _ _ name; do : >"$folder/$name"; done

end=$(($(date +%s) + ${SECONDS_A_NODE:-300}))
while [ "$(date +%s)" -lt $end ]; do
    running=$(kubectl get jobs -n "${jobs%% *}" -l app.kubernetes.io/name=gpuready-collector \
        -o go-template='{{range .items}}{{if not .status.conditions}}x{{end}}{{end}}') || running=x
    [ -n "$running" ] || break
    sleep 2
done

echo "$jobs" | xargs -P "${PARALLEL:-16}" -L 1 sh -c '
    kubectl logs -n "$0" "job/$1" --pod-running-timeout=1s --request-timeout=30s \
        >"$folder/$2" 2>&1 || true'
