# One image for Ray nodes, MLflow and the schedule server. From the repository's root:
#   docker build -f infra/Dockerfile -t rayolo:0.1.0 .
# torch's wheel brings its own CUDA 13.0, so a GPU host needs only NVIDIA's driver, 580 or newer.
FROM python:3.12-slim-bookworm

# fonts-wqy-microhei: Chinese, Japanese and Korean class names in pictures. g++: torch.compile.
# openssh-client, procps and rsync: `ray up`. wget: KubeRay's probes.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends fonts-wqy-microhei g++ openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/*

# Another torch may need another driver, and nodes that differ in torch cannot train together.
RUN --mount=type=bind,target=/source,rw pip install --no-cache-dir torch==2.14.1 "/source/[server,onnx]"

# 1000 is also `ubuntu` on an EC2 host, so the files that `ray up` mounts are readable.
RUN useradd --create-home --uid 1000 ray
USER 1000
WORKDIR /home/ray
# Docker would make this folder for the token's mount, and give it to root.
RUN mkdir .ray
# `ray up` mounts the token under the HOME that the image declares, or else under /root.
ENV HOME=/home/ray \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false \
    RAY_USAGE_STATS_ENABLED=0
CMD ["rayolo", "--help"]
