#!/usr/bin/env bash
# Usage: kubernetes.sh BIN PREFIX
# Makes sure that BIN holds the programs that the sandbox runs. If BIN is PREFIX/bin, installs them there.
set -euo pipefail

bin=$1 prefix=$2
packages=(kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16 kubernetes-helm=4.2.0)
programs=(etcd kube-apiserver kube-scheduler kube-controller-manager kubectl helm)

if [[ $bin != "$prefix/bin" ]]; then
  for program in "${programs[@]}"; do
    [[ -x $bin/$program ]] || { echo "KUBERNETES_BIN=$bin has no $program. It needs: ${programs[*]}." >&2; exit 1; }
  done
  exit 0
fi

# The stamp is written last, so an interrupted install or a changed pin starts again.
stamp=$prefix/installed
[[ -f $stamp && $(<"$stamp") == "${packages[*]}" ]] && exit 0

for installer in micromamba mamba conda; do
  command -v "$installer" >/dev/null || continue
  echo "Installing ${packages[*]} from conda-forge with $installer"
  rm -rf "$prefix"
  "$installer" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "${packages[@]}"
  echo "${packages[*]}" >"$stamp"
  exit 0
done

cat >&2 <<MESSAGE
The sandbox needs Kubernetes binaries, and none of micromamba, mamba or conda is on the PATH to install them. Either:
  - install micromamba, one file that needs no root:
    https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html
  - or put your own ${programs[*]}
    in one folder, and add KUBERNETES_BIN=/that/folder to the make command.
MESSAGE
exit 1
