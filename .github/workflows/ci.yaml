name: CI

on:
  pull_request:
  push:
    branches: [main]
  schedule:
    - cron: "17 5 * * 1" # vulnerabilities are published without a commit here

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          fetch-depth: 0 # the upgrade tests build the first release
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      # It installs Kubernetes, promtool and the linter.
      - uses: mamba-org/setup-micromamba@v2
      # As root, since some tests make network namespaces.
      - run: sudo --preserve-env env "PATH=$PATH" bash .ci/run

  govulncheck:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version: stable
      - run: make govulncheck
