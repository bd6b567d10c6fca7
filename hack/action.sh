#!/usr/bin/env bash
# The GitHub Action: installs a release of the plugin, runs `check -f`, and plans against a snapshot. action.yml describes the inputs.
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

input=()
while read -r path; do
  [[ -z $path ]] || input+=("--filename=$path")
done <<<"$INPUT_PATHS"
# With no file, `check` would look for a cluster.
((${#input[@]} > 0)) || exit 0
[[ -z $INPUT_INSTANCE_TYPES ]] || input+=("--instance-types=$INPUT_INSTANCE_TYPES")
check=("$folder/kubectl-plumbline" check "${input[@]}")
[[ -z $INPUT_KARPENTER ]] || check+=("--karpenter=$INPUT_KARPENTER")
[[ -z $INPUT_IGNORE ]] || check+=("--ignore=$INPUT_IGNORE")

if [[ -n $INPUT_SARIF_FILE ]]; then
  # 1 means findings, which the run below reports.
  "${check[@]}" --output sarif >"$INPUT_SARIF_FILE" || (($? == 1)) || exit 2
fi
status=0
"${check[@]}" --output github || status=$?

if [[ -n $INPUT_SNAPSHOT ]]; then
  # 1 means that nodes would be replaced, which is for the reviewer to judge.
  plan=${INPUT_PLAN_FILE:-$folder/plan.md}
  "$folder/kubectl-plumbline" plan "${input[@]}" "--from=$INPUT_SNAPSHOT" --changes-only --output markdown >"$plan" || (($? == 1)) || exit 2
  cat "$plan" >>"${GITHUB_STEP_SUMMARY:-/dev/stdout}"
fi
exit "$status"
