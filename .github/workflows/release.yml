# Publishes the image, the chart and the plugin when a tag such as v0.1.0 is pushed.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - name: Check that the tag, the crates and the chart agree on the version
        run: |
          version=${GITHUB_REF_NAME#v}
          grep -Fx "version = \"$version\"" Cargo.toml
          grep -Fx "version: $version" charts/cadastre/Chart.yaml
          grep -Fx "appVersion: \"$version\"" charts/cadastre/Chart.yaml
      - name: Let the tests load firewall sets in a network namespace
        run: |
          sudo apt-get update && sudo apt-get install --yes ipset nftables
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: cargo xtask test unit api-server
      - run: cargo xtask image
      - run: cargo xtask dist
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist/*.tar*

  # xtask and the tests need Linux, so these archives are packed here, under the names that `xtask dist` looks for.
  plugin:
    strategy:
      matrix:
        include:
          - {runner: macos-15, target: aarch64-apple-darwin, platform: darwin-arm64, suffix: ""}
          - {runner: macos-15, target: x86_64-apple-darwin, platform: darwin-amd64, suffix: ""}
          - {runner: windows-2025, target: x86_64-pc-windows-msvc, platform: windows-amd64, suffix: .exe}
    runs-on: ${{ matrix.runner }}
    defaults:
      run:
        shell: bash
    env:
      TARGET: ${{ matrix.target }}
      PLATFORM: ${{ matrix.platform }}
      SUFFIX: ${{ matrix.suffix }}
      # Or the program would need the Visual C++ runtime to be installed.
      CARGO_TARGET_X86_64_PC_WINDOWS_MSVC_RUSTFLAGS: -C target-feature=+crt-static
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal --target "$TARGET" && rustup default 1.95
      - run: cargo build --locked --release --package kubectl-ipam --target "$TARGET"
      - name: Pack the archive
        run: |
          mkdir dist
          cp LICENSE "target/$TARGET/release"
          tar -czf "dist/kubectl-ipam-${GITHUB_REF_NAME#v}-$PLATFORM.tar.gz" -C "target/$TARGET/release" \
            "kubectl-ipam$SUFFIX" "kubectl_complete-ipam$SUFFIX" LICENSE
      - uses: actions/upload-artifact@v4
        with:
          name: plugin-${{ matrix.platform }}
          path: dist/*.tar.gz

  publish:
    needs: [build, plugin]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - name: Push the image
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          for arch in amd64 arm64; do
            skopeo copy "oci-archive:dist/cadastre-image-$arch.tar" "docker://$image-$arch"
          done
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
      - name: Push the chart
        run: |
          IMAGE=ghcr.io/${GITHUB_REPOSITORY,,} yq --inplace '.image.repository = strenv(IMAGE)' charts/cadastre/values.yaml
          helm package charts/cadastre --destination dist
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm push dist/cadastre-*.tgz "oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
      - name: Publish the plugin
        run: |
          home=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY
          cargo xtask dist --manifest-only --homepage "$home" --base-url "$home/releases/download/$GITHUB_REF_NAME"
          cd dist
          sha256sum -- *.tar.gz *.tgz >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes ./*.tar.gz ./*.tgz ipam.yaml SHA256SUMS
