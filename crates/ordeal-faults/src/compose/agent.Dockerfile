FROM rust:1.95-slim AS build
WORKDIR /src
COPY . .
RUN target=$(rustc --print host-tuple) \
 && RUSTFLAGS="-C target-feature=+crt-static -C strip=symbols" cargo build --release --bin ordeal-agent --target "$target" \
 && cp "target/$target/release/ordeal-agent" /ordeal-agent

FROM scratch
COPY --from=build /ordeal-agent /ordeal-agent
ENTRYPOINT ["/ordeal-agent"]
