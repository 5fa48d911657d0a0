# Built by `nox -s conda`. docs/releasing.md says what to change for a conda-forge feedstock.
context:
  version: "0.1.0"
  python_min: "3.15"

package:
  name: gpcore
  version: ${{ version }}

source:
  path: ../../dist/gpcore/gpcore-${{ version }}.tar.gz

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
    - numpy >=2.5.2
    - scipy >=1.18.1
    - threadpoolctl >=3.7

tests:
  - python:
      imports: [gpcore]
      python_version: ${{ python_min }}.*
      pip_check: true
  - script: python smoke.py
    files:
      recipe: [smoke.py]

about:
  summary: "Gaussian process regression with learned full metrics and Bayesian quadrature"
  license: BSD-3-Clause
  license_file: LICENSE
