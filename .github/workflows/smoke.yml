name: Other platforms

on:
  workflow_dispatch:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  smoke:
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest, ubuntu-latest]
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      # uv downloads the Python 3.8 that torch 1.10 needs.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install nox .
      - name: Run some of the corpus
        run: nox -s matrix -- two_losses ddp_no_sync_last_batch compile_retain_grad --torch 1.10,latest
      - name: Watch a script that overwrites a file
        run: |
          mkdir "$RUNNER_TEMP/project"
          cp tests/scripts/compare/healthy/by_hand.py "$RUNNER_TEMP/project"
          cd "$RUNNER_TEMP/project"
          echo precious > notes.txt
          { echo 'open("notes.txt", "w").close()'; cat by_hand.py; } > train.py
          script=train.py
          if [ "$RUNNER_OS" = Windows ]; then
            # Nothing can guard the files there, so the script must be refused.
            (gradmatrix diagnose --torch latest train.py || true) 2>&1 | grep "isolation"
            export GRADMATRIX_ISOLATION=none
            script=by_hand.py
          fi
          gradmatrix diagnose --torch latest "$script"
          gradmatrix compare --torch 1.10,latest "$script"
          grep precious notes.txt
