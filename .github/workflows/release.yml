# A tag such as pybads-v2.0.1 releases that one package. See docs/releasing.md.
name: Release

on:
  push:
    tags: [gpcore-v*, pybads-v*, pyvbmc-v*, pyibs-v*]

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-latest
    outputs:
      package: ${{ steps.tag.outputs.package }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - id: tag
        name: Read the package and its version from the tag
        run: |
          echo "package=${GITHUB_REF_NAME%%-v*}" >> "$GITHUB_OUTPUT"
          echo "version=${GITHUB_REF_NAME#*-v}" >> "$GITHUB_OUTPUT"
      - run: python -m pip install -r requirements/nox.txt
      - name: Test, build, and check that the tag names the version built
        env:
          PACKAGE: ${{ steps.tag.outputs.package }}
          VERSION: ${{ steps.tag.outputs.version }}
        run: |
          nox -s "tests($PACKAGE)" integration "wheel($PACKAGE)"
          ls "dist/$PACKAGE/$PACKAGE-$VERSION.tar.gz"
      - uses: actions/upload-artifact@v4
        with:
          name: distributions
          path: dist/${{ steps.tag.outputs.package }}
          if-no-files-found: error

  # Only this job can publish, and it runs none of the repository's code.
  publish:
    needs: build
    runs-on: ubuntu-latest
    environment: release-${{ needs.build.outputs.package }}
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: distributions
          path: dist
      - uses: pypa/gh-action-pypi-publish@release/v1
