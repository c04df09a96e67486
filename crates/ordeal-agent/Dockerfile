# The agent's image, for hosts on which Ordeal cannot use its own executable (macOS, Windows).
# From the repository's root:
#   docker build -f crates/ordeal-agent/Dockerfile -t ordeal-agent .
FROM rust:1.95-alpine AS build
RUN apk add --no-cache musl-dev
WORKDIR /src
COPY . .
RUN cargo build --release --package ordeal-agent

FROM scratch
COPY --from=build /src/target/release/ordeal-agent /ordeal-agent
ENTRYPOINT ["/ordeal-agent"]
