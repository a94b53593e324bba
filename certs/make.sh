#!/usr/bin/env bash
# Makes tls.crt, tls.key and ca.crt for `holdfast serve --tls-dir`.
# Usage: make.sh FOLDER HOST...    DAYS sets the lifetime (default 365).
set -euo pipefail

if (($# < 2)); then
  echo "usage: $0 FOLDER HOST...   such as: $0 out holdfast.holdfast.svc" >&2
  exit 2
fi
folder=$1
shift

names=()
for host in "$@"; do
  if [[ $host =~ ^[0-9.]+$ || $host =~ ^[0-9a-fA-F]*:[0-9a-fA-F:]+$ ]]; then
    names+=("IP:$host")
  elif [[ $host =~ ^[A-Za-z0-9.-]+$ ]]; then
    names+=("DNS:$host")
  else
    echo "error: '$host' is neither a host name nor an IP address" >&2
    exit 2
  fi
done
if [[ -e $folder/tls.key ]]; then
  echo "error: $folder/tls.key exists; name another folder" >&2
  exit 1
fi

umask 077
mkdir -p -- "$folder"
# The authority's key is thrown away: renewing makes a new authority, which the guard publishes.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cat >"$scratch/openssl.cnf" <<CONFIG
[req]
distinguished_name = subject
[subject]
[authority]
basicConstraints = critical, CA:TRUE, pathlen:0
keyUsage = critical, keyCertSign
[server]
basicConstraints = critical, CA:FALSE
keyUsage = critical, digitalSignature
extendedKeyUsage = serverAuth
subjectAltName = $(IFS=, && echo "${names[*]}")
CONFIG

days=${DAYS:-365}
for key in "$scratch/ca.key" "$folder/tls.key"; do
  openssl ecparam -name prime256v1 -genkey -noout -out "$key"
done
openssl req -config "$scratch/openssl.cnf" -new -x509 -sha256 -extensions authority -days "$days" \
  -key "$scratch/ca.key" -subj "/CN=holdfast-ca-$(openssl rand -hex 4)" -out "$folder/ca.crt"
openssl req -config "$scratch/openssl.cnf" -new -key "$folder/tls.key" -subj /CN=holdfast |
  openssl x509 -req -sha256 -days "$days" -CA "$folder/ca.crt" -CAkey "$scratch/ca.key" \
    -set_serial "0x$(openssl rand -hex 15)" -extfile "$scratch/openssl.cnf" -extensions server \
    -out "$folder/tls.crt"
echo "Wrote tls.crt, tls.key and ca.crt to $folder"
