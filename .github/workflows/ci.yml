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
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: |
            3.8
            3.11
      - uses: mamba-org/setup-micromamba@v2
      - name: Make room for five torch releases
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - name: Allow the namespaces that the guard's tests use
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: bash .ci/run
