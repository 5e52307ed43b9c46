# An image for `watch`, with OpenTofu. Put your files in /etc/sluice, and keep /var/lib/sluice across restarts.
#
#   docker build --tag sluice .

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release --package terraform-provider-sluice

# For Terraform, take /bin/terraform from hashicorp/terraform instead.
FROM ghcr.io/opentofu/opentofu:1.11.5-minimal AS tofu

FROM debian:bookworm-slim
# git and ssh fetch modules. tini collects the processes that a killed Terraform leaves.
RUN apt-get update \
  && apt-get install --yes --no-install-recommends ca-certificates git openssh-client tini \
  && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 1000 --user-group --create-home --home-dir /var/lib/sluice sluice && mkdir /etc/sluice
COPY --from=tofu /usr/local/bin/tofu /usr/local/bin/tofu
COPY --from=build /source/target/release/terraform-provider-sluice /usr/local/bin/terraform-provider-sluice

USER 1000:1000
ENV HOME=/var/lib/sluice CHECKPOINT_DISABLE=1
WORKDIR /var/lib/sluice
VOLUME /var/lib/sluice
# To reach this port from outside the container, set api { address = "0.0.0.0" }.
EXPOSE 8558
ENTRYPOINT ["tini", "--", "terraform-provider-sluice"]
CMD ["watch", "-config-dir", "/etc/sluice", "-log-json"]
