apiVersion: holdfast.dev/v1alpha1
kind: SimNodeClass
metadata: {name: simulated}
spec: {}
---
apiVersion: holdfast.dev/v1alpha1
kind: NodePoolPolicy
metadata: {name: simulated}
spec:
  sizing: {profile: Fixed, perNode: {cpu: 500m, memory: 512Mi}}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: simulated}
spec:
  template:
    spec:
      nodeClassRef: {group: holdfast.dev, kind: SimNodeClass, name: simulated}
      requirements: []
