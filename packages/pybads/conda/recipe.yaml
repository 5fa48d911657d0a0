# Built by `nox -s conda`. docs/releasing.md says what to change for a conda-forge feedstock.
context:
  version: "2.0.0"
  python_min: "3.10"

package:
  name: pybads
  version: ${{ version }}

source:
  path: ../../../dist/pybads/pybads-${{ version }}.tar.gz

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
    - numpy >=1.26.4
    - scipy >=1.11
    # The extras of gpcore that this package needs.
    - scikit-learn >=1.6
    - cloudpickle >=3.0
    - filelock >=3.32.5
    - joblib >=1.4
    - matplotlib-base >=3.8
    - narwhals >=2.0
    - pandas >=2.1
    - tqdm >=4.66

tests:
  - python:
      imports: [pybads, pybads.tuning]
      python_version: ${{ python_min }}.*
      pip_check: true
  - script: python smoke.py
    files:
      recipe: [smoke.py]

about:
  summary: "Bayesian Adaptive Direct Search: model fitting and hyperparameter search in few evaluations"
  license: BSD-3-Clause
  license_file: LICENSE
