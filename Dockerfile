# bidtally with every feature. docs/how-to/operations.md says how to run it.

# This image has the C++ compiler, make and headers that the connectors need.
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --locked --release --all-features \
    && cp target/release/bidtally /usr/local/bin/

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates libssl3 libstdc++6 zlib1g \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 bidtally \
    && useradd --uid 10001 --gid 10001 --home-dir /var/lib/bidtally --shell /usr/sbin/nologin bidtally \
    && install -d -o bidtally -g bidtally -m 0750 /var/lib/bidtally
COPY --from=build /usr/local/bin/bidtally /usr/local/bin/
# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /var/lib/bidtally
VOLUME /var/lib/bidtally
EXPOSE 8080 8081
ENTRYPOINT ["bidtally"]
CMD ["serve", "-c", "/etc/bidtally/bidtally.toml"]
