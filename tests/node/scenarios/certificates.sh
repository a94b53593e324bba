# shellcheck shell=bash
step "Moving to the operator's own certificate, and to client certificates, fails no request"
# issue AUTHORITY makes a new authority and a pair from it.
issue() {
  certificate "$1" "/CN=$1"
  SIGNER=$1 certificate "$1-pair" /CN=holdfast subjectAltName=DNS:holdfast.ci.svc
}
# supply AUTHORITY KEY
supply() {
  k create secret generic supplied --from-file "ca.crt=$1.crt" --from-file "tls.crt=$1-pair.crt" \
    --from-file "tls.key=$2" --dry-run=client --output yaml | k apply --filename - >/dev/null
}
issue first
issue second
supply first first-pair.key
k create configmap api-server --from-file ca.crt >/dev/null
start_stream
release --set tls.source=secret,tls.secretName=supplied \
  --set 'tls.clientCA.configMapName=api-server,tls.clientCA.names={kube-apiserver}'
all_serve supplied || fail "the supplied certificate is not served"
guard_service=(--silent --show-error --cacert first.crt https://holdfast.ci.svc/
  --resolve "holdfast.ci.svc:443:$(field service/holdfast .spec.clusterIP)")
says 'not the one registered' curl "${guard_service[@]}" --cert reviewer.crt --key reviewer.key
says '^curl: ' curl "${guard_service[@]}"
stop_flawless_stream

step "A broken pair leaves the old one serving, with an error; a good one takes over"
served=$(served_certificates)
both_complain() {
  (($(on_replicas /metrics | grep -c '^holdfast_certificate_errors_total [1-9]') == 2))
}
start_stream
supply second first-pair.key
eventually "both replicas count an error" both_complain
says 'ERROR.*key' guard_logs
[[ $(served_certificates) == "$served" ]] || fail "the broken pair displaced the good one"
supply second second-pair.key
eventually "both replicas serve the new pair" all_serve supplied
stop_flawless_stream
