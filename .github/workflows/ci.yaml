name: CI
on:
  push:
    branches: [main]
  pull_request:
  workflow_call:
permissions:
  contents: read
jobs:
  lint:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: ./.github/actions/setup
      - run: make lint-workflows lint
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
      - run: make test
      - run: make demo
      - run: make test-monitoring
      - run: make test-release
      - run: make vulncheck
