# Every role and command. Build it from the project's folder:
#   docker build -f infra/Dockerfile -t forewarn .
# docs/guides/deploy.md shows how to run it.
FROM python:3.11-slim-bookworm AS build

# Extras, with commas. `judge` asks Triton and `flow` runs its encoder. Neither brings torch.
ARG EXTRAS="grpc"
# Further packages, such as s3fs for a store of bundles on S3.
ARG PACKAGES=""

WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/root/.cache/pip \
    python -m venv /opt/forewarn \
 && /opt/forewarn/bin/pip install --constraint constraints.txt ".${EXTRAS:+[$EXTRAS]}" $PACKAGES

FROM python:3.11-slim-bookworm

# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /tmp forewarn \
 && install -d -o forewarn -g forewarn /var/lib/forewarn /var/lib/forewarn/bundles /var/lib/forewarn/tokens
COPY --from=build /opt/forewarn /opt/forewarn

# Libraries keep their caches under HOME, and the rest of the image can then be read-only.
ENV PATH=/opt/forewarn/bin:$PATH HOME=/tmp PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /var/lib/forewarn
EXPOSE 8470 4317
ENTRYPOINT ["forewarn"]
CMD ["--help"]
