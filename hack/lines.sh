#!/usr/bin/env bash
# Usage: lines.sh LINE...
# Rewrites each older line's module file as go.mod with that line's pins, so that the lines share every other library,
# and records the line's CRDs for the plugin. `go mod tidy` cannot do it: it reads the files of every build tag, and
# would move the line to the newest Karpenter.
set -euo pipefail
cd "$(dirname "$0")/.."

provider=github.com/aws/karpenter-provider-aws
pinned=("$provider" sigs.k8s.io/karpenter github.com/awslabs/operatorpkg)

for line in "$@"; do
  modfile=go.$line.mod pins=()
  for module in "${pinned[@]}"; do
    pins+=("$module@$(awk -v module="$module" '$1 == module { print $2 }' "$modfile")")
  done
  cp go.mod "$modfile"
  cp go.sum "go.$line.sum"
  go mod edit "${pins[@]/#/-require=}" "$modfile"
  go mod download -modfile="$modfile" "${pinned[@]}"
  # This fails if the line needs a module that go.mod lacks, or if a file with no build tag imports a newer package.
  go list -modfile="$modfile" -tags="karpenter${line/./_}" -deps -test ./... tool >/dev/null

  crds=internal/upstream/line/crds/$line
  rm -rf "$crds"
  mkdir -p "$crds"
  install -m 644 "$(go list -modfile="$modfile" -m -f '{{.Dir}}' "$provider")"/pkg/apis/crds/karpenter.*.yaml "$crds"
  go list -modfile="$modfile" -m -f '{{.Version}}' "$provider" >"$crds/VERSION"
done
