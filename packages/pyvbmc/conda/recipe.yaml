# Built by `nox -s conda`. docs/releasing.md says what to change for a conda-forge feedstock.
context:
  version: "2.0.0"
  python_min: "3.15"

package:
  name: pyvbmc
  version: ${{ version }}

source:
  path: ../../../dist/pyvbmc/pyvbmc-${{ version }}.tar.gz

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
    - gpcore >=0.1,<0.2
    - numpy >=2.5.2
    - scipy >=1.18.1
    - corner >=2.3
    # The extras of gpcore that this package needs.
    - cloudpickle >=3.1.2
    - filelock >=4.2
    - joblib >=1.6
    - matplotlib-base >=3.11.2
    - narwhals >=2.27
    - pandas >=3.0.6
    - tqdm >=4.70

tests:
  - python:
      imports: [pyvbmc, pyvbmc.priors]
      python_version: ${{ python_min }}.*
      pip_check: true
  - script: python smoke.py
    files:
      recipe: [smoke.py]

about:
  summary: "Variational Bayesian Monte Carlo: posterior and model evidence in few evaluations"
  license: BSD-3-Clause
  license_file: LICENSE
