name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  default:
    name: nox on ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: python -m pip install -r requirements/nox.txt
      - run: nox

  further:
    name: nox -s ${{ matrix.session }}
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        include:
          - { session: oldest }
          - { session: newest }
          - { session: arviz0 }
          - { session: wheel }
          - { session: extras }
          - { session: notebooks }
          - { session: conda, conda: true }
          - { session: workflows, conda: true }
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - if: matrix.conda
        uses: mamba-org/setup-micromamba@v3
      - run: python -m pip install -r requirements/nox.txt
      - run: nox -s ${{ matrix.session }}
