name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  lint:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.15"
      - run: pip install -e ".[test,lint]"
      - run: ruff check .
      - run: ruff format --check .
      - run: mypy
      - run: lint-imports

  newest:
    name: newest dependencies (${{ matrix.os }})
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.15"
      - run: pip install -e ".[test]"
      - run: pytest -n auto

  oldest:
    name: oldest dependencies
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.15"
      - run: pip install uv
      - run: uv pip install --system --resolution lowest-direct -e ".[test]"
      - run: pytest -n auto

  bounds:
    name: kernels with bounds checks
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.15"
      - run: pip install -e ".[test]"
      - run: .ci/bounds

  generic:
    name: another processor's rounding
    runs-on: ubuntu-latest
    timeout-minutes: 30
    env:
      NUMBA_CPU_NAME: generic
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.15"
      - run: pip install -e ".[test]"
      - run: pytest -n auto

  wheel:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.15"
      - run: pip install build
      - run: python -m build
      - run: python -m zipfile --list dist/*-py3-none-any.whl | grep fastlr/py.typed
      - run: pip install dist/*.whl
      - name: Run the quickstart outside the checkout
        working-directory: ${{ runner.temp }}
        run: python "$GITHUB_WORKSPACE/examples/quickstart.py"
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist/

  benchmarks:
    # Fails on a wrong fit, never on a time: shared machines are too noisy for that.
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.15"
      - run: pip install -e ".[bench]"
      - run: pytest bench/ --benchmark-json benchmarks.json
      - run: python -m bench.sweep --sizes tiny --forms csr-unsorted pandas
      - uses: actions/upload-artifact@v4
        with:
          name: benchmarks
          path: benchmarks.json
