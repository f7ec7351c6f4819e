name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        id: newest
        with:
          python-version: "3.14"
          update-environment: false
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - name: Allow the user namespaces that the tests make
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: bash .ci/run
        env:
          NEWEST_PYTHON: ${{ steps.newest.outputs.python-path }}

  # Without CI set, a test skips if it needs a program that only the Linux job installs.
  others:
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        os: [macos-14, windows-2022]
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m pip install -c constraints.txt -e '.[dev]'
      - run: env -u CI python -m pytest -n 2
