apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
clientConnection: {kubeconfig: proxy.kubeconfig}
mode: nftables
# Replies between two pods on the bridge must come back through the node to be translated.
nftables: {masqueradeAll: true}
# Zero leaves the host's settings alone.
oomScoreAdj: 0
conntrack: {maxPerCore: 0, min: 0, tcpEstablishedTimeout: 0s, tcpCloseWaitTimeout: 0s}
