# docker build -t weir .
# An image for CPUs and built-in models. docs/deploy.md describes others.
FROM debian:12 AS build
WORKDIR /source
COPY . .
RUN ./build.sh package

FROM debian:12-slim
RUN --mount=from=build,source=/source/dist,target=/packages \
    apt-get update && apt-get install -y --no-install-recommends /packages/weir_*.deb \
      ca-certificates rclone && \
    rm -rf /var/lib/apt/lists/* && \
    useradd --uid 10001 --home-dir /data --create-home weir
USER 10001
WORKDIR /data
ENTRYPOINT ["weir"]
