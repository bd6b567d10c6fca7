#!/usr/bin/env bash
# Usage: push-chart.sh HELM ARCHIVE oci://REGISTRY/FOLDER [FLAG...]
# Pushes a chart, and prints its reference by digest, which is what gets signed.
set -euo pipefail

helm=$1
shift
report=$("$helm" push "$@" 2>&1) || { echo "$report" >&2; exit 1; }
echo "$report" >&2

pushed=$(sed -n 's/^Pushed: //p' <<<"$report") digest=$(sed -n 's/^Digest: //p' <<<"$report")
[[ -n $pushed && -n $digest ]] || { echo "helm push did not print the chart's reference and digest." >&2; exit 1; }
echo "${pushed%:*}@$digest"
