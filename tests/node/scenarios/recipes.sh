# shellcheck shell=bash
# shellcheck disable=SC2154 # start_job sets `pod`.
# The recipes' scripts need more than busybox, so they run from here in the pod's network.

ANNOTATIONS='{"holdfast.dev/hold-while-file": "/tmp/busy"}' start_job runner \
  "trap exit TERM; touch /tmp/metrics; busybox httpd -p 9252 -h /tmp; echo started; sleep 86400 & wait"
container=$(field "pod/$pod" '.status.containerStatuses[0].containerID')
process=$(ctr --namespace k8s.io tasks list | awk -v id="${container#*//}" '$1 == id {print $2}')
beside_pod=(nsenter --target "$process" --net)
pod_tmp=/proc/$process/root/tmp

step "The GitHub Actions hooks hold a runner for its job, even on a cordoned node"
kubectl cordon node >/dev/null
"${beside_pod[@]}" bash -e "$ROOT/examples/actions-runner-controller/job-started.sh" >/dev/null
says '^429' evict "$pod"
kubectl uncordon node >/dev/null
"${beside_pod[@]}" bash -e "$ROOT/examples/actions-runner-controller/job-completed.sh" >/dev/null
says '<>' hold_of_pod

step "The Airflow settings hold a Celery worker until the last of its tasks ends"
mkdir queue
celery=(env "PYTHONPATH=$ROOT/examples/airflow:$HERE/config" PYTHONDONTWRITEBYTECODE=1
  /usr/bin/python3 -m celery --app celery_tasks)
"${beside_pod[@]}" "${celery[@]}" worker --concurrency 2 --without-{gossip,mingle,heartbeat} \
  >logs/celery.log 2>&1 &
worker=$!
holds() {
  in_pod wget -qO- http://127.0.0.1:7171/v1/status | jq -r '"<\(.holds | length)>"'
}
for task in first second; do "${celery[@]}" call wait_for --args "[\"$task-ends\"]" >/dev/null; done
eventually "both tasks hold" says '<2>' holds
touch first-ends
eventually "one task holds" says '<1>' holds
says '^429' evict "$pod"
touch second-ends
becomes_free
kill "$worker"

step "The GitLab script holds a manager, through a file, while its metrics count a job"
count_jobs() {
  printf '%s\n' 'gitlab_runner_jobs{runner="a",state="idle"} 0' \
    "gitlab_runner_jobs{runner=\"a\",state=\"running\"} $1" \
    'gitlab_runner_jobs_total{runner="a"} 7' >"$pod_tmp/metrics"
}
count_jobs 2
HOLDFAST_BUSY_FILE=$pod_tmp/busy "${beside_pod[@]}" bash "$ROOT/examples/gitlab-runner/mark-busy.sh"
becomes_held
says '^429' evict "$pod"
count_jobs 0
becomes_free
says '^201' evict "$pod"
k delete job runner >/dev/null
