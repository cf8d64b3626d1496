name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    # Later images have no Python 3.8, which the old releases need.
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: |
            3.8
            3.11
      - uses: mamba-org/setup-micromamba@v3
      # The slow tests and the default matrix use eight torch releases, which take 24 GB.
      # With less room, the store would remove an environment that a test still needs.
      - name: Make room for the torch releases
        run: |
          sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup /usr/share/swift \
            /usr/lib/jvm /usr/local/julia* /opt/hostedtoolcache/CodeQL
          docker image prune --all --force
          df -h "$HOME"
      - name: Allow the namespaces that the guard's tests use
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: bash .ci/run
