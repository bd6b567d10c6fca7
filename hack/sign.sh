#!/usr/bin/env bash
# Usage: sign.sh COSIGN registry LIST     Each line is a reference by digest, and then its SBOM's file if it has one.
#        sign.sh COSIGN file FILE         Writes FILE.sigstore.json.
# With COSIGN_KEY, signs with that key and tells no one. Without, signs as the workflow, in Sigstore's public log.
set -euo pipefail

cosign=$1 flags=(--yes)
if [[ -n ${COSIGN_KEY:-} ]]; then
  flags+=(--key "$COSIGN_KEY" --use-signing-config=false --tlog-upload=false)
fi

if [[ $2 == file ]]; then
  exec "$cosign" sign-blob "${flags[@]}" --bundle "$3.sigstore.json" "$3"
fi

# The list has a descriptor of its own, so that cosign can still ask for a key's password.
while read -r -u 3 reference sbom; do
  "$cosign" sign "${flags[@]}" "$reference"
  [[ -z $sbom ]] || "$cosign" attest "${flags[@]}" --type cyclonedx --predicate "$sbom" "$reference"
  echo "Signed $reference"
done 3<"$3"
