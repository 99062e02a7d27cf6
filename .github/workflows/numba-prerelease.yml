# The kernel cache uses private names of Numba's, so a change there must be seen before its release.
name: Numba pre-release

on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.15"
      - run: pip install -e ".[test]"
      - run: pip install --upgrade --pre numba llvmlite
      - run: pip show numba llvmlite
      - run: pytest -n auto
