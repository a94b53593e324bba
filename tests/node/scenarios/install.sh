# shellcheck shell=bash
step "Installing the chart in audit mode, in the workloads' own namespace, at the restricted level"
kubectl create namespace ci >/dev/null
kubectl label namespace ci pod-security.kubernetes.io/enforce=restricted >/dev/null
says 'not installed' holdfast doctor
release --set image.repository=localhost/holdfast,image.tag=test,guard.mode=audit
publish_services
all_serve holdfast-tls || fail "the replicas do not agree on one certificate"
start_held_pod audited
says '^201' evict audited
audit_log() {
  guard_logs | holdfast audit
}
eventually "the audit log has the eviction" says 'would-refuse.*ci/audited|ci/audited.*would-refuse' audit_log

step "Switching to enforce"
release --set guard.mode=enforce

# One node cannot keep two replicas apart, which is the only thing that doctor may find.
diagnosis() {
  { holdfast doctor --output json || true; } |
    jq -r '[.checks[] | select(.result != "ok") | "\(.name):\(.result)"] | join(" ") | "<\(.)>"'
}
start_held_pod held
eventually "doctor is content" says '<spread:warning>' diagnosis
holdfast doctor | sed 's/^/       /'

step "The guard's calls use its own priority level"
says 'apiserver_flowcontrol_dispatched_requests_total\{flow_schema="holdfast",priority_level="holdfast"\} [1-9]' \
  grep flow_schema=\"holdfast <(kubectl get --raw /metrics)

step "Applying the chart again, with Helm or as Argo CD does, changes nothing"
filled_in() {
  field validatingwebhookconfiguration/holdfast .metadata.generation
  field mutatingwebhookconfiguration/holdfast .metadata.generation
  field secret/holdfast-tls .data
}
before=$(filled_in)
release
helm get manifest holdfast --namespace ci >manifest.yaml
kubectl apply --filename manifest.yaml >/dev/null 2>&1
kubectl apply --server-side --field-manager helm --filename manifest.yaml >/dev/null
[[ $(filled_in) == "$before" ]] || fail "applying the chart again changed what the guard wrote"
says '^429' evict held
