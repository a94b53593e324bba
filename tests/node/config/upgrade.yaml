# Another image, and every setting of the guard that is not on by default.
image: {tag: next}
guard:
  namespaces: [ci, default]
  exemptNamespaces: [elsewhere]
  exemptUsers: ['a "user": $(HOME)']
  holdAnnotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: false}
  maxHold: 24h
  lastCall: true
logFormat: json
# Nothing here acts on these, but the API server validates them.
networkPolicy: {enabled: true, webhookFrom: [{ipBlock: {cidr: 10.244.0.1/32}}]}
monitoring: {dashboard: {enabled: true}}
