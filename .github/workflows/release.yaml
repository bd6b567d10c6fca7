name: Release
on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]
permissions:
  contents: read
jobs:
  ci:
    uses: ./.github/workflows/ci.yaml
  publish:
    needs: ci
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
      packages: write
      id-token: write # To sign as this workflow.
    strategy:
      matrix:
        karpenter: ["1.14", "1.15"]
    env:
      KARPENTER: ${{ matrix.karpenter }}
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: ./.github/actions/setup
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      # A registry's names are in lower case, and an owner's need not be.
      - run: make publish VERSION="$GITHUB_REF_NAME" REPO="ghcr.io/${GITHUB_REPOSITORY,,}" CHART_REPO="oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
      - uses: actions/upload-artifact@v4
        with:
          name: assets-${{ matrix.karpenter }}
          path: dist/assets
          if-no-files-found: error
  release:
    needs: publish
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    permissions:
      contents: write
      id-token: write
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: ./.github/actions/setup
      - uses: actions/download-artifact@v5
        with:
          pattern: assets-*
          path: dist/assets
          merge-multiple: true
      - run: make github-release VERSION="$GITHUB_REF_NAME" RELEASE_URL="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME"
        env:
          GH_TOKEN: ${{ github.token }}
