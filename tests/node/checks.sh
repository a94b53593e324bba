# shellcheck shell=bash
# What the scenarios share. The release and the workloads are both in the namespace `ci`.

PATIENCE=120
GUARD_PODS=app.kubernetes.io/name=holdfast

step() {
  printf '[%3ds] %s\n' "$SECONDS" "$*"
}

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# eventually WHAT COMMAND...
eventually() {
  local deadline=$((SECONDS + PATIENCE)) output
  until output=$("${@:2}" 2>&1); do
    ((SECONDS < deadline)) || fail "gave up waiting until $1: $output"
    sleep 0.3
  done
}

# says PATTERN COMMAND... succeeds if the command's output matches, whatever its exit code.
says() {
  local output
  output=$("${@:2}" 2>&1) || true
  [[ $output =~ $1 ]] || { echo "expected /$1/ from ${*:2}, got: $output" >&2 && return 1; }
}

k() {
  kubectl --namespace ci "$@"
}

field() {
  k get "$1" --output "jsonpath={$2}"
}

# Installs or upgrades, keeping earlier values, and waits until only the new replicas are left.
release() {
  helm upgrade --install holdfast "$ROOT/deploy/helm/holdfast" --namespace ci --reuse-values \
    --wait --timeout "${PATIENCE}s" "$@" >>"$WORK/logs/helm.log" || fail "helm upgrade $*"
  eventually "two replicas are left, and ready" settled
}

settled() {
  k rollout status deployment/holdfast --timeout 5s &&
    k get pods --selector "$GUARD_PODS" --output json | jq -e '.items | length == 2 and
      all(.metadata.deletionTimestamp == null and .status.containerStatuses[0].ready)'
}

# on_replicas PATH prints what each replica serves there.
on_replicas() {
  local pod
  for pod in $(k get pods --selector "$GUARD_PODS" --output name); do
    kubectl get --raw "/api/v1/namespaces/ci/pods/${pod#pod/}:8080/proxy$1"
  done
}

guard_logs() {
  k logs --selector "$GUARD_PODS" --tail -1
}

# workload NAME ANNOTATIONS prints a pod that passes the restricted level and reports SIGTERM.
workload() {
  cat <<EOF
{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "$1", "annotations": $2}, "spec": {
  "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
  "restartPolicy": "Never",
  "containers": [{
    "name": "work", "image": "localhost/busybox:test",
    "command": ["sh", "-c", "trap 'echo SIGTERM; exit' TERM; echo started; sleep 86400 & wait"],
    "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}
  }]
}}
EOF
}

start_pod() {
  workload "$1" "${2:-null}" | k create --filename - >/dev/null
  eventually "$1 runs" says started k logs "$1"
}

start_held_pod() {
  start_pod "$1" '{"karpenter.sh/do-not-disrupt": "true"}'
}

assert_untouched() {
  [[ $(field "pod/$1" '.status.phase}{.metadata.deletionTimestamp') == Running ]] ||
    fail "$1 was disrupted"
}

# post PATH sends its input to the API server, and prints the status code and any message.
post() {
  local reply message=
  reply=$(curl --silent --max-time 40 --cacert ca.crt --cert admin.crt --key admin.key \
    --header 'Content-Type: application/json' --data-binary @- --write-out '%{http_code}' "$API$1") || true
  [[ ! $reply =~ \"message\":\ ?\"(([^\"\\]|\\.)*) ]] || message=${BASH_REMATCH[1]}
  echo "${reply: -3} $message"
}

evict() {
  post "/api/v1/namespaces/ci/pods/$1/eviction" \
    <<<'{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "'"$1"'"}}'
}

taint_as_karpenter() {
  kubectl taint node node karpenter.sh/disrupted:NoSchedule
}
