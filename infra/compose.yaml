# Ray, MLflow on PostgreSQL, SeaweedFS and the schedule server on one Docker host. Only the host itself reaches
# the ports. The three secrets have no defaults: see docs/cluster.md.
name: rayolo

x-storage: &storage
  AWS_ACCESS_KEY_ID: rayolo
  AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?choose a secret key for SeaweedFS}
  AWS_DEFAULT_REGION: us-east-1
  AWS_ENDPOINT_URL: http://seaweedfs:8333

x-node: &node
  <<: *storage
  RAYOLO_HOME: s3://rayolo/home
  MLFLOW_TRACKING_URI: http://mlflow:5000
  RAY_AUTH_MODE: token
  RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?use the output of ray get-auth-token --generate}

x-rayolo: &rayolo
  image: rayolo:0.1.0
  pull_policy: never
  init: true
  restart: unless-stopped

services:
  seaweedfs:
    image: chrislusf/seaweedfs:4.18
    # Only the S3 port asks for a key, so the others stay inside the container.
    command: >-
      server -s3 -dir=/data -ip=127.0.0.1 -s3.ip.bind=0.0.0.0 -s3.port.iceberg=0
      -master.volumeSizeLimitMB=256 -volume.max=0
    environment: *storage
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["objects:/data"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 3s
      retries: 40

  bucket:
    <<: *rayolo
    build: {context: .., dockerfile: infra/Dockerfile}
    command:
      - python
      - -c
      - import boto3; s3 = boto3.client("s3"); s3.list_buckets()["Buckets"] or s3.create_bucket(Bucket="rayolo")
    environment: *storage
    restart: "no"
    depends_on:
      seaweedfs: {condition: service_healthy}

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for PostgreSQL}
    volumes: ["database:/var/lib/postgresql/data"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, mlflow]
      interval: 3s
      retries: 40

  mlflow:
    <<: *rayolo
    command: >-
      mlflow server --host=0.0.0.0 --port=5000 --allowed-hosts=mlflow:5000,localhost:5000,127.0.0.1:5000
      --backend-store-uri=postgresql+psycopg://mlflow@postgres/mlflow --artifacts-destination=s3://rayolo/mlflow
    environment:
      <<: *storage
      PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for PostgreSQL}
    ports: ["127.0.0.1:5000:5000"]
    depends_on:
      bucket: {condition: service_completed_successfully}
      postgres: {condition: service_healthy}
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:5000/health"]
      interval: 3s
      retries: 40

  ray-head:
    <<: *rayolo
    command: ray start --head --block --port=6379 --num-cpus=0 --dashboard-host=0.0.0.0
    environment: *node
    ports: ["127.0.0.1:8265:8265"]
    shm_size: 2gb
    depends_on:
      mlflow: {condition: service_healthy}
    healthcheck:
      test: [CMD, ray, health-check, --address, "127.0.0.1:6379"]
      interval: 10s
      retries: 12

  ray-worker:
    <<: *rayolo
    command: ray start --block --address=ray-head:6379
    environment: *node
    shm_size: 8gb
    # For a GPU, add `gpus: all`; the host needs NVIDIA's driver 580 or newer.
    # Each replica offers every CPU and GPU that it can see.
    deploy: {replicas: 1}
    depends_on:
      ray-head: {condition: service_healthy}

  scheduler:
    <<: *rayolo
    command: rayolo schedule serve
    environment:
      <<: *node
      RAY_ADDRESS: http://ray-head:8265
    depends_on:
      ray-head: {condition: service_healthy}

volumes:
  objects:
  database:
