# shellcheck shell=bash
step "A held pod survives a drain of the whole node, and an unheld one gets SIGTERM"
start_pod unheld
k logs --follow unheld >unheld.log &
eventually "the log is followed" says started cat unheld.log
kubectl drain node --force >drain.log 2>&1 &
drain=$!
eventually "the unheld pod gets SIGTERM" says SIGTERM cat unheld.log
eventually "the drain says why it waits" says '"held".*do-not-disrupt' cat drain.log
# The guard is on the node too. Its budget keeps one replica, and that one still answers.
eventually "a replica has been evicted" says 'pod/holdfast-.* evicted' cat drain.log
says '^429.*do-not-disrupt' evict held
assert_untouched held
says '"pod":"ci/held"|"name":"held"' guard_logs
says 'do-not-disrupt' k get events --field-selector involvedObject.name=held
kill "$drain"
wait "$drain" || true
kubectl uncordon node >/dev/null
eventually "the guard is whole again" settled

step "Karpenter's taint is refused while the pod holds the node"
says 'denied the request.*ci/held' taint_as_karpenter

step "A pod whose hold has ended is evicted"
start_held_pod released
k annotate pod released karpenter.sh/do-not-disrupt- >/dev/null
says '^201' evict released
