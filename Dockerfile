# docker buildx build --platform linux/amd64,linux/arm64 --tag YOUR_REGISTRY/lastcall:TAG --push .

# The build stage cross-compiles, since an emulated compiler is many times slower.
FROM --platform=$BUILDPLATFORM rust:1.95-bookworm AS build
ARG TARGETARCH
RUN set -eu; \
    case "$TARGETARCH" in amd64) arch=x86_64 ;; arm64) arch=aarch64 ;; *) echo "unsupported: $TARGETARCH"; exit 1 ;; esac; \
    echo "$arch" > /arch; \
    if [ "$arch" != "$(uname -m)" ]; then \
      apt-get update; \
      apt-get install --yes --no-install-recommends "crossbuild-essential-$TARGETARCH"; \
      rustup target add "$arch-unknown-linux-gnu"; \
    fi
COPY . /src
RUN /src/scripts/build-static /out/lastcall "$(cat /arch)" \
 && install -D -m 644 /etc/ssl/certs/ca-certificates.crt /out/etc/ssl/certs/ca-certificates.crt

FROM scratch
LABEL org.opencontainers.image.title="lastcall" \
      org.opencontainers.image.description="Gets work off a VM on Azure, AWS or Google Cloud before the VM goes away" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /out/ /
# This lets `kubectl exec POD -- lastcall doctor` find the binary.
ENV PATH=/
# The agent's pod asks for uid 0, which logind requires. Nothing else needs it.
USER 65532:65532
ENTRYPOINT ["/lastcall"]
