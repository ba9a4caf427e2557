# docker build -t kube-elect:0.2 -f deploy/Dockerfile .
FROM rust:1 AS build
WORKDIR /src
COPY . .
RUN target=$(rustc --print host-tuple) && \
    RUSTFLAGS="-C target-feature=+crt-static -C link-arg=-Wl,-z,pack-relative-relocs" \
    cargo build --locked --profile small \
      --no-default-features --features cli,ring --target "$target" && \
    cp "target/$target/small/kube-elect" /

FROM scratch
COPY --from=build /kube-elect /
USER 65532:65532
ENTRYPOINT ["/kube-elect"]
