# One image for Ray nodes, MLflow and the schedule server. From the repository's root:
#   docker build -f infra/Dockerfile -t rayolo:0.1.0 .
# torch's wheels bring their own CUDA libraries, so a GPU host needs only the driver.
FROM python:3.12-slim-bookworm

# g++: torch.compile. openssh-client, procps and rsync: `ray up`. wget: KubeRay's probes.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/*

RUN --mount=type=bind,target=/source,rw pip install --no-cache-dir "/source/[server,onnx]"

# 1000 is also `ubuntu` on an EC2 host, so the files that `ray up` mounts are readable.
RUN useradd --create-home --uid 1000 ray
USER 1000
WORKDIR /home/ray
ENV MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false \
    RAY_USAGE_STATS_ENABLED=0
CMD ["rayolo", "--help"]
