# shellcheck shell=bash
# shellcheck disable=SC2154,SC2016 # start_job sets `pod`; the pod's shell expands `$1`.
await='await() { until [ -e "/tmp/$1" ]; do sleep 0.2; done; }'

step "An injected Job holds, survives a drain, releases and completes"
start_job build "$await; holdfast hold -- sh -c '$await; echo started; await built' && await exit"
kubectl drain node --pod-selector job-name=build --delete-emptydir-data >drain.log 2>&1 &
drain=$!
eventually "the drain says why it waits" says 'until it releases its hold' cat drain.log
says '"evictionWanted":true' in_pod wget -qO- http://127.0.0.1:7171/v1/status
says 'being drained.*exit code 75' in_pod holdfast hold -- sh -c 'echo ran'
assert_untouched "$pod"
kill "$drain"
wait "$drain" || true
kubectl uncordon node >/dev/null
in_pod touch /tmp/built
becomes_free
in_pod touch /tmp/exit
k wait --for condition=Complete job/build --timeout "${PATIENCE}s" >/dev/null

step "Deleting a held pod stops it at once, though its grace period is an hour"
start_job cancelled "exec holdfast hold -- sh -c 'echo started; exec sleep 86400'"
says '<true>' hold_of_pod
began=$SECONDS
k delete pod "$pod" --timeout 60s >/dev/null
step "  it was gone in $((SECONDS - began))s"
