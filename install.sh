#!/bin/sh
# Installs `ordeal` from a release's archive, once its checksum fits.
# usage: install.sh URL VERSION [FOLDER]    URL is the folder that holds the release's files.
set -eu
[ $# -ge 2 ] || { echo "usage: install.sh URL VERSION [FOLDER]" >&2; exit 2; }
folder=${3:-$HOME/.local/bin}

case $(uname -sm) in
  "Linux x86_64") target=x86_64-unknown-linux-gnu ;;
  "Linux aarch64") target=aarch64-unknown-linux-gnu ;;
  "Darwin arm64") target=aarch64-apple-darwin ;;
  "Darwin x86_64") target=x86_64-apple-darwin ;;
  *) echo "there is no archive for $(uname -sm); use cargo install" >&2; exit 1 ;;
esac
name=ordeal-${2#v}-$target
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
(
  cd "$work"
  curl --fail --silent --show-error --location --remote-name-all "${1%/}/$name.tar.gz" "${1%/}/$name.tar.gz.sha256"
  if command -v sha256sum >/dev/null; then sha256sum -c ./*.sha256; else shasum -a 256 -c ./*.sha256; fi
  tar -xzf "$name.tar.gz"
)
mkdir -p "$folder"
install "$work/$name/ordeal" "$folder/ordeal"
echo "installed $folder/ordeal"
