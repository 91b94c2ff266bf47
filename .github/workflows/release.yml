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
        include:
          # The oldest runners, so that the programs need no recent C library.
          - { runner: ubuntu-22.04, platform: linux-x86_64 }
          - { runner: ubuntu-22.04-arm, platform: linux-aarch64 }
          - { runner: macos-15, platform: macos-aarch64 }
          - { runner: macos-15-intel, platform: macos-x86_64 }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Build
        run: |
          rustup toolchain install 1.95.0 --profile minimal
          cargo +1.95.0 build --profile dist --locked
          test "$(target/dist/hermesd --version)" = "hermesd ${GITHUB_REF_NAME#v}"
      - name: Pack
        run: packaging/archive.sh target/dist dist
      - name: Build the deb
        if: runner.os == 'Linux'
        run: packaging/deb/build.sh target/dist dist
      - name: Install the archive as a user would, and move a Hermes in and out
        run: |
          python -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install --quiet hermes-agent==0.19.0
          export HERMES_HOME=$RUNNER_TEMP/home
          PATH=$RUNNER_TEMP/bin:$RUNNER_TEMP/venv/bin:$PATH
          cp -R dist "$RUNNER_TEMP/release"
          (cd dist && shasum -a 256 -- *) >"$RUNNER_TEMP/release/SHA256SUMS"
          RELEASE=$RUNNER_TEMP/release PREFIX=$RUNNER_TEMP packaging/install.sh
          hermes sessions stats
          hermesctl sessions list
          hermesctl uninstall --yes
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: dist

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - name: Pack the source and fill in the Homebrew formula
        run: |
          name=hermesd-${GITHUB_REF_NAME#v}
          repository=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY
          git archive --prefix "$name/" -o "dist/$name.tar.gz" HEAD
          sed -e 1d -e "s|@REPOSITORY@|$repository|" \
            -e "s|@SOURCE@|$repository/releases/download/$GITHUB_REF_NAME/$name.tar.gz|" \
            -e "s|@SHA256@|$(sha256sum "dist/$name.tar.gz" | cut -d' ' -f1)|" \
            packaging/homebrew/hermesd.rb >dist/hermesd.rb
          cp packaging/install.sh dist
          (cd dist && sha256sum -- * >../SHA256SUMS)
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/* SHA256SUMS
