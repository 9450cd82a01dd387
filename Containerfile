# The same image as `cargo xtask image`, for those who have Docker or Podman:
#   docker build -f Containerfile -t localhost/cadastre:0.1.0 .
FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY crates crates
COPY tests tests
RUN RUSTC_WORKSPACE_WRAPPER=/src/crates/xtask/link-statically.sh \
    cargo build --locked --release -p ipam-webhook -p cadastre-cni -p cadastre-netbox

FROM scratch
COPY --from=build /src/target/release/ipam-webhook /src/target/release/cadastre-cni /src/target/release/cadastre-netbox /
COPY LICENSE /
LABEL org.opencontainers.image.title=Cadastre org.opencontainers.image.licenses=Apache-2.0
USER 65532:65532
ENTRYPOINT ["/ipam-webhook"]
