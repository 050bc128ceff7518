# From the top of the checkout:
#
#   docker build -f deploy/kubernetes/Dockerfile -t muster:0.2.0 .
FROM debian:12-slim AS build
WORKDIR /src
COPY . .
RUN deploy/package.sh /packages

FROM debian:12-slim
COPY --from=build /packages /tmp/packages
# Neither the headers nor UCX are installed.
RUN apt-get -qq update \
    && apt-get -qq install --no-install-recommends \
        /tmp/packages/libworker0_*.deb /tmp/packages/muster_*.deb /tmp/packages/muster-verbs_*.deb \
    && rm -rf /tmp/packages /var/lib/apt/lists/* \
    && install -d -o 7117 -g 7117 /etc/muster /var/lib/muster
# For the sample Job.
COPY --from=build /src/build/examples/digits /src/examples/digits/digits.csv /opt/digits/

# So the default secret is /etc/muster/secret, for the aggregator and for `muster token` alike.
ENV XDG_CONFIG_HOME=/etc
USER 7117:7117
EXPOSE 7117 7118
ENTRYPOINT ["muster"]
CMD ["serve", "--listen=0.0.0.0:7117", "--http=0.0.0.0:7118", "--data-dir=/var/lib/muster/data"]
