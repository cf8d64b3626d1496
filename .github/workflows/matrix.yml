name: Every release

on:
  workflow_dispatch:
  pull_request:
    paths: ["cases/**", "harness/**", "reports/results/**"]

permissions:
  contents: read

jobs:
  releases:
    runs-on: ubuntu-24.04
    outputs:
      all: ${{ steps.list.outputs.all }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: pip install .
      - id: list
        run: echo "all=$(gradmatrix releases list --json | jq -c .all)" >> "$GITHUB_OUTPUT"

  shard:
    needs: releases
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        torch: ${{ fromJSON(needs.releases.outputs.all) }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: |
            3.8
            3.11
      - run: pip install .
      - run: gradmatrix run --torch "$RELEASE" --slow --out shard --brief
        env:
          RELEASE: ${{ matrix.torch }}
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: shard-${{ matrix.torch }}
          path: shard

  merge:
    needs: shard
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: pip install .
      - uses: actions/download-artifact@v8
        with:
          pattern: shard-*
          path: shards
      - run: gradmatrix report shards --out merged --junit merged/junit.xml --brief
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: matrix
          path: merged
