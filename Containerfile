# One image for the controller, the daemon and the kuryr-pool command.
ARG BASE=debian:12-slim

FROM ${BASE} AS runtime
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates iproute2 iptables nftables python3 \
 && rm -rf /var/lib/apt/lists/*

FROM runtime AS build
# Not every dependency has a wheel for every architecture.
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev make python3-dev python3-venv
COPY LICENSE README.rst pyproject.toml setup.cfg /src/
COPY cni /src/cni
COPY kuryr_pool /src/kuryr_pool
RUN make --always-make -C /src/cni
RUN python3 -m venv /opt/kuryr-pool && /opt/kuryr-pool/bin/pip install --no-cache-dir /src

FROM runtime
COPY --from=build /opt/kuryr-pool /opt/kuryr-pool
RUN useradd --uid 10001 --user-group --home-dir /run/kuryr --shell /usr/sbin/nologin kuryr
ENV PATH=/opt/kuryr-pool/bin:/usr/sbin:/usr/bin
USER 10001:10001
CMD ["kuryr-k8s-controller", "--config-file", "/etc/kuryr/kuryr.conf"]
