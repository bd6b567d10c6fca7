name: Set up
description: Go, and micromamba, with which the Makefile installs everything else
runs:
  using: composite
  steps:
    # The Makefile chooses the exact toolchain.
    - uses: actions/setup-go@v6
      with:
        go-version-file: go.mod
        # A build cache of Karpenter is gigabytes, and a release should not be built from one.
        cache: false
    - uses: mamba-org/setup-micromamba@v2
      with:
        init-shell: none
        micromamba-binary-path: ${{ runner.temp }}/micromamba/micromamba
    - run: echo "$RUNNER_TEMP/micromamba" >>"$GITHUB_PATH"
      shell: bash
