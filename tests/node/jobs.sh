# shellcheck shell=bash
# Jobs with the injected sidecar.

# start_job NAME SCRIPT starts a Job that asks for the sidecar, and leaves its pod's name in `pod`.
start_job() {
  workload "$1" "${ANNOTATIONS:-null}" | jq --arg script "$2" '
    .metadata.labels["holdfast.dev/sidecar"] = "true" |
    .spec += {automountServiceAccountToken: false, terminationGracePeriodSeconds: 3600,
              volumes: [{name: "tmp", emptyDir: {}}]} |
    .spec.containers[0] += {command: ["sh", "-c", $script],
                            volumeMounts: [{name: "tmp", mountPath: "/tmp"}]} |
    {apiVersion: "batch/v1", kind: "Job", metadata: {name: .metadata.name},
     spec: {backoffLimit: 0, template: {metadata, spec}}}' | k create --filename - >/dev/null
  local began=$SECONDS
  eventually "the Job $1 runs" says started k logs "job/$1" --container work
  pod=$(k get pods --selector "job-name=$1" --output 'jsonpath={.items[0].metadata.name}')
  step "  $pod started in $((SECONDS - began))s"
}

in_pod() {
  k exec "$pod" --container work -- "$@"
}

hold_of_pod() {
  echo "<$(field "pod/$pod" '.metadata.annotations.karpenter\.sh/do-not-disrupt')>"
}

becomes_held() {
  eventually "$pod is held" says '<true>' hold_of_pod
}

becomes_free() {
  eventually "$pod is free" says '<>' hold_of_pod
}
