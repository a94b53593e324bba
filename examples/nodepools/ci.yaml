# CI runners: only for pods that tolerate the taint, shrunk as soon as jobs end, renewed daily, and
# with room for builds that burst past their requests.
apiVersion: holdfast.dev/v1alpha1
kind: SimNodeClass
metadata:
  name: ci
spec:
  bootDelay: 5s
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: ci
spec:
  template:
    metadata:
      labels: {workload: ci}
    spec:
      nodeClassRef: {group: holdfast.dev, kind: SimNodeClass, name: ci}
      requirements:
        # A hold cannot keep a spot instance.
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
        - {key: kubernetes.io/arch, operator: In, values: [amd64]}
      taints:
        - {key: workload, value: ci, effect: NoSchedule}
      # With no terminationGracePeriod, an expired node takes no new jobs and goes after its last.
      expireAfter: 24h
  disruption:
    consolidateAfter: 0s
    budgets:
      - nodes: 30%
  limits:
    nodes: 50
---
apiVersion: holdfast.dev/v1alpha1
kind: NodePoolPolicy
metadata:
  name: ci
spec:
  sizing:
    profile: Sparse
    towardLimitsPercent: 50
  liveness:
    initializationTimeout: 3m
