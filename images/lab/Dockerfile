# The whole lab, for one privileged container. Its context is the top of a checkout.
ARG BASE=debian:bookworm-slim

# The checkout without its sources. It changes only when a dependency does.
FROM $BASE AS skeleton
COPY . /opt/mcastlab
WORKDIR /opt/mcastlab
RUN for main in crates/*/src/main.rs; do echo 'fn main() {}' >"$main"; done \
    && find . -type f ! -path './crates/*/src/main.rs' ! -name 'Cargo.*' ! -name pyproject.toml ! -name setup.py \
        ! -name constraints.txt ! -path ./scripts/setup ! -path ./scripts/common.sh ! -path ./scripts/mcastlab-frr \
        '(' '(' -name lib.rs -o -name __init__.py ')' -exec truncate -s 0 {} ';' -o -delete ')' \
    && touch README.md LICENSE

FROM $BASE AS build
# "yes" adds a guest kernel and QEMU, about 280 MB, for engines whose kernel cannot run pimd or netem.
ARG GUEST=no
ENV PIP_CERT=/etc/ssl/certs/ca-certificates.crt PIP_NO_CACHE_DIR=1
COPY --from=skeleton /opt/mcastlab /opt/mcastlab
WORKDIR /opt/mcastlab
RUN if [ "$GUEST" = yes ]; then scripts/setup; else scripts/setup --no-guest; fi
# Cargo goes by the files' times, and the stand-ins above are newer than the sources.
COPY crates crates
RUN find crates -name '*.rs' -exec touch {} + && scripts/setup --no-guest && rm -rf target build crates

FROM $BASE
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        python3 iproute2 iputils-ping net-tools nftables tcpdump iperf3 kmod xz-utils liblzo2-2 libvdeplug2 \
        libreadline8 openssl libnl-genl-3-200 libpkcs11-helper1 \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb
COPY --from=build /usr/bin/mnexec /usr/local/bin/
COPY --from=build /opt/mcastlab/.venv /opt/mcastlab/.venv
# .venv refers to these sources, so a change to them builds nothing again.
COPY . /opt/mcastlab
RUN python3 -m compileall -q /opt/mcastlab/src /opt/mcastlab/topologies
ENV PATH=/opt/mcastlab/.venv/bin:$PATH
WORKDIR /lab
ENTRYPOINT ["/opt/mcastlab/images/lab/entrypoint"]
CMD ["run", "tree_e"]
