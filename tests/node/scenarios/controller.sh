# shellcheck shell=bash
step "Switching the controller on leaves a definition that was already there alone"
holdfast crds --group karpenter.sh --output json |
  jq '.items[] | select(.spec.names.kind == "NodePool") | .spec.names.shortNames = ["theirs"]' |
  kubectl create --filename - >/dev/null
printf '%s\r\n' name,vcpu,memory_mib,on_demand_price only.large,4,8192,0.1 >catalog.csv
release --set controller.enabled=true,controller.provider=sim,controller.installKarpenterCRDs=true \
  --set-file controller.catalog=catalog.csv
says '^\["theirs"\]$' field crd/nodepools.karpenter.sh '.spec.names.shortNames}{.metadata.annotations'
eventually "doctor is content" says '<spread:warning>' diagnosis

step "Under the chart's RBAC it launches a node, keeps its room free, and stays off it"
kubectl apply --filename "$HERE/config/pool.yaml" >/dev/null
workload simulated '{"karpenter.sh/do-not-disrupt": "true"}' |
  jq '.spec.nodeSelector["karpenter.sh/nodepool"] = "simulated"' | k create --filename - >/dev/null
eventually "the pod runs on a new node" says Running field pod/simulated .status.phase
says only.large kubectl get nodeclaims
eventually "room is kept" says 'holdfast-headroom.*Running' k get pods
k delete "$(k get pods --selector "$GUARD_PODS" --output name | head -1)" --wait=false >/dev/null
eventually "the replica is replaced" settled
says '^node node$' k get pods --selector "$GUARD_PODS" --output 'jsonpath={..spec.nodeName}'

step "It drains and removes that node only once the hold has ended"
kubectl delete nodeclaims --all --wait=false >/dev/null
launched=$(field pod/simulated .spec.nodeName)
eventually "the node is tainted" says karpenter.sh/disrupted field "node/$launched" .spec.taints
assert_untouched simulated
k annotate pod simulated karpenter.sh/do-not-disrupt- >/dev/null
eventually "the pod is evicted" says NotFound k get pod simulated
kubectl delete nodepool simulated >/dev/null
eventually "nothing is left" says '^No resources' kubectl get nodeclaims,siminstances
eventually "the node is gone" says '^node/node$' kubectl get nodes --output name
! guard_logs | grep -i 'is forbidden' || fail "the controller lacks a permission"
