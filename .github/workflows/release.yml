# A tag such as v1.2.3 makes a signed draft release, with an SBOM and the provenance of each archive.
# It needs the secret GPG_PRIVATE_KEY, with no passphrase.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  key:
    runs-on: ubuntu-24.04
    steps:
      - env:
          GPG_PRIVATE_KEY: ${{ secrets.GPG_PRIVATE_KEY }}
        run: |
          if [[ -z "$GPG_PRIVATE_KEY" ]]; then
            echo "The secret GPG_PRIVATE_KEY is not set; see docs/guides/publishing.md." >&2 && exit 1
          fi

  build:
    needs: key
    strategy:
      matrix:
        include:
          - { platform: linux_amd64, runner: ubuntu-24.04, target: x86_64-unknown-linux-musl }
          - { platform: linux_arm64, runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-musl }
          - { platform: darwin_amd64, runner: macos-15, target: x86_64-apple-darwin }
          - { platform: darwin_arm64, runner: macos-15, target: aarch64-apple-darwin }
          - { platform: windows_amd64, runner: windows-2025, target: x86_64-pc-windows-msvc }
          - { platform: windows_arm64, runner: windows-11-arm, target: aarch64-pc-windows-msvc }
    runs-on: ${{ matrix.runner }}
    env:
      AWS_LC_SYS_PREBUILT_NASM: "1"
      PLATFORM: ${{ matrix.platform }}
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v4
      # Static, so that it also runs in Terraform's Alpine image.
      - if: runner.os == 'Linux'
        run: |
          sudo apt-get update && sudo apt-get install --yes musl-tools
          echo "CC=musl-gcc" >>"$GITHUB_ENV"
      - run: |
          rustup target add "$TARGET"
          cargo build --locked --release --package terraform-provider-sluice --target "$TARGET"
          program="target/$TARGET/release/terraform-provider-sluice"
          [[ "$PLATFORM" != windows_* ]] || program+=.exe
          cp "$program" "$PLATFORM"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: ${{ matrix.platform }}

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      attestations: write
      contents: write
      id-token: write
    steps:
      - uses: actions/checkout@v4
      - uses: anchore/sbom-action@v0
        with:
          file: Cargo.lock
          format: cyclonedx-json
          output-file: terraform-provider-sluice.cdx.json
          upload-artifact: false
          upload-release-assets: false
      - uses: actions/download-artifact@v4
        with:
          path: builds
          merge-multiple: true
      - env:
          GPG_PRIVATE_KEY: ${{ secrets.GPG_PRIVATE_KEY }}
        run: |
          chmod +x builds/linux_amd64
          version="${GITHUB_REF_NAME#v}"
          if [[ "$(builds/linux_amd64 --version)" != *" $version" ]]; then
            echo "The tag is not the version in Cargo.toml." >&2 && exit 1
          fi
          options=()
          for build in builds/*; do options+=(--binary "${build##*/}=$build"); done
          gpg --batch --import <<<"$GPG_PRIVATE_KEY"
          key="$(gpg --list-secret-keys --with-colons | awk -F: '$1 == "fpr" { print $10; exit }')"
          if [[ -z "$key" ]]; then
            echo "GPG_PRIVATE_KEY holds no private key." >&2 && exit 1
          fi
          builds/linux_amd64 package "${options[@]}" --sign "$key"
      - uses: actions/attest-build-provenance@v3
        with:
          subject-path: dist/releases/*/*.zip
      - uses: actions/attest-sbom@v3
        with:
          subject-path: dist/releases/*/*.zip
          sbom-path: terraform-provider-sluice.cdx.json
      - env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes dist/releases/*/* ./*.cdx.json
