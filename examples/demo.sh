#!/usr/bin/env bash
# The demo: a real control plane, a held job, and a real `kubectl drain` that waits for it.
# Usage: demo.sh [PATH_OF_HOLDFAST]
set -euo pipefail

binary=${1:-holdfast}
folder=$(mktemp -d)
started=()
finish() {
  kill "${started[@]}" 2>/dev/null || true
  wait
  rm -rf "$folder"
}
trap finish EXIT

holdfast() { command "$binary" "$@"; }
kubectl() { command "$kubectl_path" --cache-dir "$folder/cache" "$@"; }
say() { printf '\n== %s\n' "$*"; }
show() {
  printf '$ %s\n' "${*//$folder\//}"
  "$@"
}

# Runs a command until it succeeds, for as long as the sandbox lives.
await() {
  until "$@" >/dev/null 2>&1; do
    kill -0 "${started[0]}"
    sleep 0.2
  done
}

kubectl_path=$(holdfast find-program kubectl)
"$binary" sandbox --dir "$folder/sandbox" --nodes 2 >"$folder/ready" &
started+=($!)
await test -s "$folder/ready"
KUBECONFIG=$(<"$folder/ready")
export KUBECONFIG
cat "$folder/ready"

say "A CI job that runs for 15 seconds and asks not to be disrupted"
kubectl create -f - <<'YAML'
apiVersion: batch/v1
kind: Job
metadata:
  name: ci-job
spec:
  template:
    metadata:
      annotations:
        karpenter.sh/do-not-disrupt: "true"
        holdfast.dev/sim-run-for: 15s
    spec:
      restartPolicy: Never
      nodeSelector:
        kubernetes.io/hostname: sim-1
      containers:
        - name: build
          image: build
YAML
await kubectl wait pod --selector job-name=ci-job --for condition=Ready
show holdfast status

say "Draining its node: the eviction is refused, and kubectl keeps trying"
show kubectl drain sim-1 --timeout 2m &
drain=$!
await test -s "$folder/sandbox/audit.jsonl"

say "The refusal is in the audit log"
show holdfast audit "$folder/sandbox/audit.jsonl"
head -n 1 "$folder/sandbox/audit.jsonl"

say "The job ends by itself, and then the drain finishes"
wait "$drain"
show kubectl wait job/ci-job --for condition=Complete
show kubectl get job ci-job
