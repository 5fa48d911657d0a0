# Built by `nox -s conda`. docs/releasing.md says what to change for a conda-forge feedstock.
context:
  version: "2.0.0"
  python_min: "3.15"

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
    - numpy >=2.5.2
    - scipy >=1.18.1
    # The extras of gpcore that this package needs.
    - scikit-learn >=1.9.1
    - cloudpickle >=3.1.2
    - filelock >=4.2
    - joblib >=1.6
    - matplotlib-base >=3.11.2
    - narwhals >=2.27
    - pandas >=3.0.6
    - tqdm >=4.70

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
