# Built by `nox -s conda`. docs/releasing.md says what to change for a conda-forge feedstock.
context:
  version: "2.0.0"
  python_min: "3.15"

package:
  name: pyibs
  version: ${{ version }}

source:
  path: ../../../dist/pyibs/pyibs-${{ version }}.tar.gz

build:
  number: 0
  noarch: python
  script: python -m pip install . --no-deps --no-build-isolation

requirements:
  host:
    - python ${{ python_min }}.*
    - hatchling >=1.27
    - pip
  run:
    - python >=${{ python_min }}
    - narwhals >=2.27
    - numpy >=2.5.2
    - scipy >=1.18.1

tests:
  - python:
      imports: [pyibs]
      python_version: ${{ python_min }}.*
      pip_check: true
  - script: python smoke.py
    files:
      recipe: [smoke.py]

about:
  summary: "Inverse binomial sampling: unbiased log-likelihood estimates from a simulator"
  license: BSD-3-Clause
  license_file: LICENSE
