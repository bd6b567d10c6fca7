#!/usr/bin/env bash
# Usage: apicheck.sh TOOLS, where that folder holds apidiff and apiexport
# Fails if the exported API of pkg/ is incompatible with that of a release. hack/api holds a folder for each release, so
# that a shallow clone works.
set -euo pipefail

tools=$1 today=$(mktemp -d)
trap 'rm -rf "$today"' EXIT
"$tools/apiexport" "$today"

status=0
baselines=$(find hack/api -name '*.export' | grep .)
for baseline in $baselines; do
  package=${baseline#hack/api/*/}
  changes='- the package is gone'
  # apidiff exits 0 whatever it finds.
  [[ -f $today/$package ]] && changes=$("$tools/apidiff" -incompatible "$baseline" "$today/$package")
  if [[ -n $changes ]]; then
    printf 'pkg/%s is incompatible with %s:\n%s\n' "${package%.export}" "$baseline" "$changes" >&2
    status=1
  fi
done
exit "$status"
