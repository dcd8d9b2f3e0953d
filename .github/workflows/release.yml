# Builds the packages for a tag such as v0.1.0, and attaches them to a draft release.
name: release
on:
  push:
    tags: ['v[0-9]*']
permissions:
  contents: read

jobs:
  # This job runs the dependencies' build scripts, so it cannot write to the repository. It uses no cache.
  build:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check the tag against Cargo.toml
        run: |
          version=$(cargo metadata --no-deps --format-version 1 | jq -r '.packages[] | select(.name == "terrarium").version')
          if [[ $GITHUB_REF_NAME != "v$version" ]]; then
            echo "error: the tag is $GITHUB_REF_NAME, but Cargo.toml has version $version" >&2
            exit 1
          fi
      - run: packaging/install-tools
      - run: packaging/build
      - run: .ci/install-test --packages dist
      - uses: actions/upload-artifact@v4
        with:
          name: packages
          path: dist
          if-no-files-found: error

  upload:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: packages
      - run: sha256sum --check --strict SHA256SUMS
      - name: Make the draft release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes ./*.tar.gz ./*.deb ./*.whl SHA256SUMS
