#!/bin/sh
# Cargo runs this in place of the compiler, for the workspace's own crates only. It names the compiler first.
# Unlike RUSTFLAGS, that builds no dependency again. Unlike `cargo rustc`, it can build several programs at once.
if [ -n "${CARGO_BIN_NAME:-}" ]; then
    exec "$@" -C target-feature=+crt-static -C strip=symbols
fi
exec "$@"
