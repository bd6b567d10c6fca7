#!/usr/bin/env bash
# Usage: conda.sh PREFIX PACKAGE...
# Makes sure that PREFIX holds these packages from conda-forge.
set -euo pipefail

prefix=$1
shift

# The stamp is written last, so an interrupted install or a changed pin starts again.
stamp=$prefix/installed
[[ -f $stamp && $(<"$stamp") == "$*" ]] && exit 0

for installer in micromamba mamba conda; do
  command -v "$installer" >/dev/null || continue
  echo "Installing $* from conda-forge with $installer"
  rm -rf "$prefix"
  "$installer" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@"
  echo "$*" >"$stamp"
  exit 0
done

cat >&2 <<MESSAGE
This target needs $*, and none of micromamba, mamba or conda is on the PATH to install that.
micromamba is one file, and needs no root: https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html
MESSAGE
exit 1
