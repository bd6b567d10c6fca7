#!/usr/bin/env bash
# Usage: install.sh PLUGIN [DIRECTORY]
# With no directory, takes the first of the usual ones that is on the PATH and can be written to.
set -euo pipefail

plugin=$1 directory=${2:-}
on_path() { [[ :$PATH: == *":${1%/}:"* || :$PATH: == *":${1%/}/:"* ]]; }

if [[ -z $directory ]]; then
  gobin=$(go env GOBIN) gopath=$(go env GOPATH)
  directory=${gobin:-${gopath%%:*}/bin}
  for candidate in "$directory" "$HOME/.local/bin" "$HOME/bin" /usr/local/bin; do
    if on_path "$candidate" && mkdir -p "$candidate" 2>/dev/null && [[ -w $candidate ]]; then
      directory=$candidate
      break
    fi
  done
fi

mkdir -p "$directory"
install -m 0755 "$plugin" "$directory/kubectl-plumbline"
# kubectl runs a program of this name to complete the plugin's arguments.
ln -sf kubectl-plumbline "$directory/kubectl_complete-plumbline"

echo "Installed $directory/kubectl-plumbline"
on_path "$directory" || echo "That folder is not on the PATH. Add it: export PATH=\"\$PATH:$directory\"" >&2
