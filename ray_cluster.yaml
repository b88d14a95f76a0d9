# An AWS cluster for `ray up`: a head with no GPU that also runs MLflow and the schedule server, and spot workers
# that come and go with the work. Create infra/aws/iam.yaml first, then fill in the five values marked EDIT.
# docs/cluster.md has every step.
cluster_name: rayolo
max_workers: 12
upscaling_speed: 4.0
idle_timeout_minutes: 5
auth_mode: token  # `ray up` copies ~/.ray/auth_token to the nodes, and makes one if there is none

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: 123456789012.dkr.ecr.us-west-2.amazonaws.com/rayolo:0.1.0  # EDIT: built from infra/Dockerfile
  container_name: rayolo
  pull_before_run: true
  run_options:
    - --env=RAYOLO_HOME=s3://my-bucket/rayolo  # EDIT
    - --env=AWS_DEFAULT_REGION=us-west-2
    - --env=AWS_METADATA_SERVICE_NUM_ATTEMPTS=5  # or MLflow and the autoscaler ask for the role's keys only once
    - --ulimit=nofile=65536:65536

initialization_commands:
  - >-  # EDIT: the image's registry
    aws ecr get-login-password --region us-west-2
    | docker login --username AWS --password-stdin 123456789012.dkr.ecr.us-west-2.amazonaws.com

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # keeps training and Mosaic away from the drivers and MLflow
    node_config:
      <<: &node
        ImageId: ami-00000000000000000  # EDIT: a Deep Learning Base AMI, with Docker and NVIDIA's driver 580 or newer
        # EDIT: the template's output. With no group named, Ray makes one that opens SSH to the world.
        SecurityGroupIds: [sg-00000000000000000]
        MetadataOptions: {HttpTokens: required}
        BlockDeviceMappings:
          - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}}
      InstanceType: m6i.2xlarge
      IamInstanceProfile: {Name: rayolo-head}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 16, GPU: 1}
    docker:
      worker_run_options: [--env=NVIDIA_VISIBLE_DEVICES=all, "--env=NVIDIA_DRIVER_CAPABILITIES=compute,utility"]
    node_config:
      <<: *node
      InstanceType: g6.4xlarge
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: rayolo-worker}
  mosaic:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 32}
    node_config:
      <<: *node
      InstanceType: c6i.8xlarge
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: rayolo-worker}

# Left out, these lists would be filled with Ray's defaults, which install a nightly build.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  # MLflow answers the cluster's security group only. Its database URI comes from Parameter Store, by the head's role.
  - >-
    MLFLOW_BACKEND_STORE_URI=$(python -c 'import boto3; print(boto3.client("ssm").get_parameter(
    Name="/rayolo/mlflow-database", WithDecryption=True)["Parameter"]["Value"])') &&
    export MLFLOW_BACKEND_STORE_URI &&
    nohup setsid --fork flock --nonblock ~/mlflow.lock sh -c 'while true; do
    mlflow server --host=0.0.0.0 --port=5000 --artifacts-destination="$RAYOLO_HOME/mlflow"; sleep 5;
    done' >> ~/mlflow.log 2>&1
  # The dashboard listens on loopback: `ray dashboard ray_cluster.yaml` is the way in.
  - >-
    export MLFLOW_TRACKING_URI=http://$(hostname -I | cut -d' ' -f1):5000 &&
    ray start --head --port=6379 --object-manager-port=8076 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml
  - >-
    export RAY_ADDRESS=http://127.0.0.1:8265 &&
    nohup setsid --fork flock --nonblock ~/scheduler.lock sh -c 'while true; do
    rayolo schedule serve; sleep 5;
    done' >> ~/scheduler.log 2>&1

worker_start_ray_commands:
  - ray stop
  - >-
    export MLFLOW_TRACKING_URI=http://$RAY_HEAD_IP:5000 &&
    ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076
