# shellcheck shell=bash
# A steady stream of real evictions: of the pod `held`, and of a fresh unheld pod, in turn.

start_stream() {
  : >stream.log
  touch streaming
  (
    made=0
    while [[ -e streaming ]]; do
      echo "held $(evict held)"
      # No scheduler has this name, so the pod costs the node nothing.
      name=unheld-$BASHPID-$((++made))
      pod=$(workload "$name" null)
      created=$(post /api/v1/namespaces/ci/pods <<<"${pod/\"restartPolicy\"/\"schedulerName\": \"none\", \"restartPolicy\"}")
      echo "created $created"
      echo "unheld $(evict "$name")"
      sleep 0.05
    done >>stream.log
  ) &
  stream=$!
  stream_goes_on
}

stream_has() {
  (($(grep -c '^unheld 201' stream.log) >= $1))
}

stream_goes_on() {
  eventually "evictions pass" stream_has $(($(grep -c '^unheld 201' stream.log) + 10))
}

# Leaves in `failed` the number of requests that got neither of the two right answers.
stop_stream() {
  stream_goes_on
  rm streaming
  wait "$stream"
  ! grep '^held 2' stream.log || fail "the held pod was evicted"
  assert_untouched held
  grep -Ev '^(held 429 .*do-not-disrupt|(created|unheld) 201)' stream.log >stream.failed || true
  failed=$(wc -l <stream.failed)
  step "  $(grep -c '^[a-z]*held' stream.log) evictions, $failed failed, none of the held pod admitted"
  k delete pods --field-selector spec.schedulerName=none >/dev/null
}

stop_flawless_stream() {
  stop_stream
  ((failed == 0)) || fail "$(head stream.failed)"
}

# The certificate that each replica serves, by its fingerprint, without repeats.
served_certificates() {
  local address
  for address in $(k get pods --selector "$GUARD_PODS" --output 'jsonpath={..status.podIP}'); do
    # The hold port serves the same certificate as the webhook's, and asks for none in return.
    openssl s_client -connect "$address:10251" </dev/null 2>/dev/null | fingerprint
  done | sort -u
}

fingerprint() {
  openssl x509 -noout -fingerprint -sha256
}

secret_file() {
  field "secret/$1" ".data.${2//./\\.}" | base64 --decode
}

all_serve() {
  [[ $(served_certificates) == "$(secret_file "$1" tls.crt | fingerprint)" ]]
}
