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
      - uses: actions/checkout@v7
      # uv downloads the Python 3.8 that torch 1.10 needs.
      - uses: actions/setup-python@v7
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
      - name: Sweep a few operators
        if: ${{ !cancelled() }}
        timeout-minutes: 15
        working-directory: ${{ runner.temp }}
        run: gradmatrix sweep exp softmax --torch 1.10,latest --device cpu
      - name: Watch a DataLoader with workers
        if: ${{ !cancelled() }}
        working-directory: tests/scripts/platforms
        run: |
          if [ "$RUNNER_OS" = Windows ]; then export GRADMATRIX_ISOLATION=none; fi
          for release in 1.10 latest; do
            gradmatrix diagnose --torch "$release" --json loader_workers.py | jq -e '., .steps == 10'
          done
      - name: Find the line that overwrote a tensor
        if: ${{ !cancelled() }}
        working-directory: tests/scripts/platforms
        run: |
          if [ "$RUNNER_OS" = Windows ]; then export GRADMATRIX_ISOLATION=none; fi
          for release in 1.10 latest; do
            # A finding gives the status 1.
            { gradmatrix diagnose --torch "$release" --json overwritten.py || [ $? = 1 ]; } |
              jq -e '., (.findings[0].mutated | (.file | endswith("overwritten.py")) and .line == 11)'
          done
