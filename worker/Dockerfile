# scripts/package && docker build -t shoal-worker -f worker/Dockerfile build/packages
# Name the system that the package was built on.
ARG BASE=debian:bookworm-slim
FROM $BASE
COPY shoal-worker_*.deb /tmp/
RUN apt-get update \
    && apt-get install -y --no-install-recommends /tmp/shoal-worker_*.deb \
    && rm -rf /tmp/shoal-worker_*.deb /var/lib/apt/lists/* \
    && install -d -o 50052 -g 50052 -m 700 /var/cache/shoal
USER 50052:50052
ENV XDG_CACHE_HOME=/var/cache
VOLUME /var/cache/shoal
EXPOSE 50052
ENTRYPOINT ["rpc-server", "--host", "0.0.0.0", "--key", "/etc/shoal/worker.key"]
