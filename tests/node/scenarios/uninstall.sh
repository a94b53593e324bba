# shellcheck shell=bash
step "The emergency switch stays off until the chart is applied again"
start_held_pod spare
kubectl delete validatingwebhookconfiguration holdfast >/dev/null
eventually "a held pod can be evicted" says '^201' evict spare
eventually "the guard has noticed" says 'holdfast is missing' guard_logs
says 'registration:failed' diagnosis
release
eventually "holds count again" says 'do-not-disrupt' \
  kubectl drain node --force --dry-run=server --pod-selector '!app.kubernetes.io/name' --timeout 1s
says '^429' evict held

step "After helm uninstall, evictions and taints work as before"
helm uninstall holdfast --namespace ci --wait >>"$WORK/logs/helm.log"
eventually "the replicas are gone" says '^No resources' k get pods --selector "$GUARD_PODS"
says '^No resources' kubectl get --all-namespaces --selector app.kubernetes.io/instance=holdfast \
  "$(kubectl api-resources --verbs list --output name | grep -v -e componentstatuses -e '^endpoints$' | paste -sd,)"
says '^No resources' kubectl get validatingwebhookconfigurations,mutatingwebhookconfigurations
assert_untouched held
taint_as_karpenter >/dev/null
says '^201' evict held
eventually "the pod has ended" says NotFound k get pod held
