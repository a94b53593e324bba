# For the gitlab-runner chart, beside your gitlabUrl and token.
runners:
  config: |
    [[runners]]
      [runners.kubernetes]
        namespace = "{{ .Release.Namespace }}"
        image = "alpine"
        [runners.kubernetes.pod_annotations]
          "karpenter.sh/do-not-disrupt" = "true"

# The rest is for the manager's pod.
podLabels:
  holdfast.dev/sidecar: "true"
podAnnotations:
  holdfast.dev/hold-while-file: /holdfast-busy/jobs
metrics:
  enabled: true
  port: 9252
volumes:
  - name: holdfast-busy
    emptyDir: {}
volumeMounts:
  - name: holdfast-busy
    mountPath: /holdfast-busy
