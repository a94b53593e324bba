# For the Apache Airflow chart.
executor: CeleryExecutor
workers:
  labels:
    holdfast.dev/sidecar: "true"
  # Otherwise Cluster Autoscaler never moves a worker. The sidecar says "false" while one is busy.
  safeToEvict: true
