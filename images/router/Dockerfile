# smcroute, pimd and FRR. Build it with: mcastlab images router
ARG BASE=debian:bookworm-slim
FROM $BASE
WORKDIR /tmp
# The packages conflict, so only their programs are taken, with the libraries that FRR depends on.
SHELL ["/bin/bash", "-o", "pipefail", "-c"]
RUN apt-get update \
    && apt-cache depends frr | awk '/Depends: lib/ { print $2 }' \
        | xargs apt-get install -y --no-install-recommends libcap2 libsystemd0 \
    && apt-get download -o APT::Sandbox::User=root smcroute pimd frr \
    && for archive in ./*.deb; do dpkg-deb -x "$archive" unpacked; done \
    && cp unpacked/usr/sbin/{smcrouted,smcroutectl,pimd} /usr/local/sbin/ \
    && cp unpacked/usr/bin/vtysh /usr/bin/ \
    && rm -f unpacked/usr/lib/frr/{bgpd,isisd,fabricd} \
    && cp -a unpacked/usr/lib/{frr,*-linux-gnu*} /usr/lib/ \
    && cp -r unpacked/usr/share/doc /usr/local/share/ \
    && echo 'frrvty:x:0:root' >>/etc/group \
    && rm -rf /tmp/* /var/lib/apt/lists/* /var/cache/apt/archives/*.deb
COPY mcastlab-frr /usr/local/sbin/
WORKDIR /
CMD ["smcrouted", "-n"]
