name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  linux:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target aarch64-unknown-linux-gnu
      - run: sudo apt-get update && sudo apt-get install -y gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
      - run: cargo xtask dist
      - name: The tag is the version
        run: test "$(target/dist-build/x86_64-unknown-linux-gnu/dist/ordeal --version)" = "ordeal ${GITHUB_REF_NAME#v}"
      - run: qemu-aarch64 target/dist-build/aarch64-unknown-linux-gnu/dist/ordeal check -c fixtures/shop/ordeal.toml --runner process
      - run: cargo xtask install archive wheel
      - uses: actions/upload-artifact@v6
        with: { name: agents, path: target/dist/agents }
      - uses: actions/upload-artifact@v6
        with: { name: dist-linux, path: target/dist/ordeal* }

  macos:
    needs: linux
    runs-on: macos-15
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v7
        with: { name: agents, path: target/agents }
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target x86_64-apple-darwin
      - run: cargo xtask dist --agents target/agents aarch64-apple-darwin x86_64-apple-darwin
      - run: target/dist-build/aarch64-apple-darwin/dist/ordeal check -c fixtures/shop/ordeal.toml --runner process
      - uses: actions/upload-artifact@v6
        with: { name: dist-macos, path: target/dist/ordeal* }

  publish:
    needs: macos
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      contents: write
      id-token: write
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v7
        with: { pattern: dist-*, path: dist, merge-multiple: true }
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --notes-file CHANGELOG.md install.sh dist/*
        env:
          GH_TOKEN: ${{ github.token }}
      - run: mkdir wheels && cp dist/*.whl wheels
      - uses: pypa/gh-action-pypi-publish@release/v1
        with: { packages-dir: wheels }
