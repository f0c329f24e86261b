# From the repository's root: docker build --file deploy/Dockerfile --tag remit .
FROM rust:1.95-bookworm AS build
RUN apt-get update && apt-get install --yes --no-install-recommends cmake
WORKDIR /src
COPY . .
RUN cargo build --locked --release --bin remit \
 && install -D --strip target/release/remit /out/usr/local/bin/remit \
 && install -D -m 644 LICENSE /out/usr/share/doc/remit/LICENSE \
 && scripts/notices > /out/usr/share/doc/remit/NOTICES \
 && mkdir /empty

# For the Compose file's sample agent and its registration, which need a shell.
FROM debian:bookworm-slim AS sample
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates curl \
 && rm -rf /var/lib/apt/lists/* \
 && install -d -o 65532 -g 65532 -m 700 /run/remit/sidecar /run/remit/agent
COPY --from=build /out/ /
USER 65532:65532

# Remit, the C library and the public root certificates. There is no shell.
FROM gcr.io/distroless/cc-debian12:nonroot AS remit
COPY --from=build /out/ /
# A new volume takes its owner from the folder that it is mounted on.
COPY --from=build --chown=65532:65532 /empty /var/lib/remit
WORKDIR /var/lib/remit
USER 65532:65532
ENTRYPOINT ["remit"]
