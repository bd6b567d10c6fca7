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

"$(dirname "$0")/conda.sh" "$prefix" "${packages[@]}" || {
  echo "Or put your own ${programs[*]} in one folder, and add KUBERNETES_BIN=/that/folder to the make command." >&2
  exit 1
}
