name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  default:
    name: Python ${{ matrix.python }} on ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.10", "3.14"]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install -r requirements/nox.txt
      - run: nox

  further:
    name: nox -s ${{ matrix.session }}
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        include:
          - { session: oldest, python: "3.10" }
          - { session: newest, python: "3.14" }
          - { session: arviz0, python: "3.11" }
          - { session: wheel, python: "3.13" }
          - { session: extras, python: "3.12" }
          - { session: notebooks, python: "3.12" }
          - { session: conda, python: "3.12", conda: true }
          - { session: workflows, python: "3.12", conda: true }
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - if: matrix.conda
        uses: mamba-org/setup-micromamba@v3
      - run: python -m pip install -r requirements/nox.txt
      - run: nox -s ${{ matrix.session }}
