#!/usr/bin/env bash
# Keeps a file in place while the manager's metrics count a job. It needs nothing but bash.
busy=${HOLDFAST_BUSY_FILE:-/holdfast-busy/jobs}
running=$'(^|\n)gitlab_runner_jobs\\{[^\n]*\\} [1-9]'

metrics() {
  exec 3<>/dev/tcp/127.0.0.1/9252 && printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3 && timeout 5 cat <&3
}

while sleep 1; do
  # With no answer nothing is known, so the file stays as it is.
  text=$(metrics) || continue
  if [[ $text =~ $running ]]; then : >"$busy"; else rm -f "$busy"; fi
done >/dev/null 2>&1 &
