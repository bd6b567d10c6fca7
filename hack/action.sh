#!/usr/bin/env bash
# The GitHub Action: installs a release of the plugin, and runs `check -f`. action.yml describes the inputs.
set -euo pipefail

fail() {
  echo "::error title=Plumbline::$*"
  exit 2
}

version=${INPUT_VERSION:-$ACTION_REF}
[[ $version =~ ^v[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.-]+)?$ ]] ||
  fail "\"$version\" is not a release. Name the action by a tag such as v0.2.0, or set the input \"version\"."

case $RUNNER_OS/$RUNNER_ARCH in
  Linux/X64) platform=linux_amd64 ;;
  Linux/ARM64) platform=linux_arm64 ;;
  macOS/X64) platform=darwin_amd64 ;;
  macOS/ARM64) platform=darwin_arm64 ;;
  *) fail "The action runs on Linux and macOS, on X64 and ARM64. This runner is $RUNNER_OS on $RUNNER_ARCH." ;;
esac

folder=$(mktemp -d "$RUNNER_TEMP/plumbline.XXXXXX")
archive=kubectl-plumbline_${version}_$platform.tar.gz
for file in checksums.txt "$archive"; do
  url=${INPUT_RELEASES_URL%/}/$version/$file
  curl --fail --silent --show-error --location --retry 3 --output "$folder/$file" "$url" || fail "Could not download $url."
done

sha256=(sha256sum)
command -v sha256sum >/dev/null || sha256=(shasum --algorithm 256)
(cd "$folder" && grep --quiet --fixed-strings --line-regexp "$("${sha256[@]}" "$archive")" checksums.txt) ||
  fail "$archive does not match checksums.txt."
tar -xzf "$folder/$archive" -C "$folder" kubectl-plumbline
echo "$folder" >>"$GITHUB_PATH"

check=("$folder/kubectl-plumbline" check)
while read -r path; do
  [[ -z $path ]] || check+=("--filename=$path")
done <<<"$INPUT_PATHS"
# With no file, `check` would look for a cluster.
((${#check[@]} > 2)) || exit 0
[[ -z $INPUT_KARPENTER ]] || check+=("--karpenter=$INPUT_KARPENTER")
[[ -z $INPUT_IGNORE ]] || check+=("--ignore=$INPUT_IGNORE")
[[ -z $INPUT_INSTANCE_TYPES ]] || check+=("--instance-types=$INPUT_INSTANCE_TYPES")

if [[ -n $INPUT_SARIF_FILE ]]; then
  # 1 means findings, which the run below reports.
  "${check[@]}" --output sarif >"$INPUT_SARIF_FILE" || (($? == 1)) || exit 2
fi
exec "${check[@]}" --output github
