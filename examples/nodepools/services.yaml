# Services: spot where there is capacity, and a slow pace of change outside office hours.
apiVersion: holdfast.dev/v1alpha1
kind: SimNodeClass
metadata:
  name: services
spec:
  image: v1
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: services
spec:
  weight: 10
  template:
    spec:
      nodeClassRef: {group: holdfast.dev, kind: SimNodeClass, name: services}
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [spot, on-demand]}
        - {key: node.kubernetes.io/instance-type, operator: Exists, minValues: 3}
  disruption:
    consolidateAfter: 5m
    budgets:
      - nodes: 10%
      - {nodes: "0", schedule: "0 8 * * mon-fri", duration: 10h, reasons: [Drifted, Underutilized]}
---
apiVersion: holdfast.dev/v1alpha1
kind: NodePoolPolicy
metadata:
  name: services
spec:
  sizing:
    profile: Fixed
    perNode: {memory: 1Gi}
  drift:
    delay: 30m
  consolidation:
    minimumSavingPercent: 15
  budgets:
    nodesPerHour: 6
    nodesPerZone: 1
    includeExpiry: true
