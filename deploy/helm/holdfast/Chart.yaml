apiVersion: v2
name: holdfast
description: Makes karpenter.sh/do-not-disrupt a guarantee, and autoscales nodes on top of it
type: application
version: 0.1.0
appVersion: 0.1.0
# Webhook match conditions are stable from 1.30. The suffix lets in versions such as 1.30.4-eks-1.
kubeVersion: ">=1.30.0-0"
keywords: [karpenter, autoscaler, admission-webhook]
