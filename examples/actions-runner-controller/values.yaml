# For the gha-runner-scale-set chart, beside your githubConfigUrl and githubConfigSecret.
minRunners: 5
template:
  metadata:
    labels:
      holdfast.dev/sidecar: "true"
  spec:
    containers:
      - name: runner
        image: ghcr.io/actions/actions-runner:latest
        command: [/home/runner/run.sh]
        env:
          - name: ACTIONS_RUNNER_HOOK_JOB_STARTED
            value: /etc/holdfast-hooks/job-started.sh
          - name: ACTIONS_RUNNER_HOOK_JOB_COMPLETED
            value: /etc/holdfast-hooks/job-completed.sh
          # Nothing renews the hold, so this must outlast your longest job.
          - name: HOLDFAST_JOB_TTL
            value: 6h
        volumeMounts:
          - name: holdfast-hooks
            mountPath: /etc/holdfast-hooks
    volumes:
      - name: holdfast-hooks
        configMap:
          name: holdfast-hooks
          defaultMode: 0555
