name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

env:
  CARGO_INCREMENTAL: "0"
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
        with:
          # cargo cannot install from a shallow clone.
          fetch-depth: 0
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - run: rustup target add x86_64-pc-windows-gnu aarch64-unknown-linux-gnu
      - name: Test the core alone, which fails fastest
        run: scripts/test unit core
      - run: scripts/test
      - name: Check for advisories
        run: PATH=$HOME/.cache/lastcall-lab/checkers/bin:$PATH cargo deny check advisories

  binaries:
    if: github.ref_type == 'tag'
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - name: Build the binary and the .deb
        run: |
          version=${GITHUB_REF_NAME#v}
          scripts/package "dist/lastcall_${version}_$ARCH.deb"
          test "$(target/package-files/lastcall --version)" = "lastcall $version"
          tar -czf "dist/lastcall-$version-linux-$ARCH.tar.gz" LICENSE -C target/package-files lastcall man
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ matrix.arch }}
          path: dist

  windows:
    if: github.ref_type == 'tag'
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy --target x86_64-pc-windows-gnu
      - name: Build the binary
        run: |
          scripts/lab/setup windows
          scripts/build-cross windows --release
          mkdir dist
          zip --junk-paths "dist/lastcall-${GITHUB_REF_NAME#v}-windows-amd64.zip" LICENSE target/cross/*/release/lastcall.exe
      - uses: actions/upload-artifact@v4
        with:
          name: dist-windows
          path: dist

  publish:
    needs: [test, binaries, windows]
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          pattern: dist-*
          merge-multiple: true
          path: dist
      - name: Name the release
        run: |
          echo "VERSION=${GITHUB_REF_NAME#v}" >>"$GITHUB_ENV"
          echo "REGISTRY=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" >>"$GITHUB_ENV"
      - name: Push the image
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx create --use
          docker buildx build --platform linux/amd64,linux/arm64 --tag "$REGISTRY/lastcall:$VERSION" --push .
      - name: Push the image for Windows
        run: |
          unzip dist/*-windows-amd64.zip -d "$RUNNER_TEMP/windows"
          docker buildx build --platform windows/amd64 --file Dockerfile.windows --provenance=false \
            --tag "$REGISTRY/lastcall:$VERSION-windows" --push "$RUNNER_TEMP/windows"
      - name: Push the chart, pointing at that image
        run: |
          sed -i "s|^  repository: lastcall$|  repository: $REGISTRY/lastcall|; /# No image is published/d" manifests/chart/values.yaml
          scripts/manifests
          cp manifests/lastcall.yaml dist/
          helm package manifests/chart --destination dist
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm push "dist/lastcall-$VERSION.tgz" "oci://$REGISTRY/charts"
      - name: Create the release
        run: |
          (cd dist && sha256sum -- * >../SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/* SHA256SUMS
