name: Upstream's newest patch
on:
  schedule:
    - cron: "23 5 * * 1"
  workflow_dispatch:
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        karpenter: ["1.14", "1.15"]
    env:
      KARPENTER: ${{ matrix.karpenter }}
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: ./.github/actions/setup
      # First, while the modules are those that are shipped.
      - run: make vulncheck
      - run: make upstream-patch
        if: ${{ !cancelled() }}
      - run: make test
        if: ${{ !cancelled() }}
