# A CPU head with the MLflow server, and autoscaled GPU workers, in a private AWS subnet.
# Fill in each REPLACE first: see docs/cluster.md.
cluster_name: threatweave
max_workers: 4
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-west-2
  use_internal_ips: true # no node has a public address, so run `ray up` from inside the VPC

auth:
  ssh_user: ubuntu

docker:
  image: rayproject/ray:2.61.0-py314-cu130 # Python 3.14, and CUDA 13 as in torch's wheels
  container_name: threatweave
  # Corpora and MLflow's database outlive the container.
  run_options: [--volume, /home/ubuntu/threatweave-home:/home/ray/threatweave-home]

available_node_types:
  head:
    resources: {CPU: 0} # the head runs drivers, but does not train
    node_config:
      InstanceType: m7i.2xlarge
      # It needs Docker and NVIDIA driver 580 or later. Ray's default AMI has CUDA 11.
      ImageId: &image ami-REPLACE
      IamInstanceProfile: {Name: REPLACE-head}
      # Without these, Ray creates a security group that allows SSH from any address.
      SubnetIds: &subnets [subnet-REPLACE]
      SecurityGroupIds: &groups [sg-REPLACE]
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 500, Encrypted: true}
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g5.2xlarge
      ImageId: *image
      IamInstanceProfile: {Name: REPLACE-worker} # for checkpoints in the bucket
      SubnetIds: *subnets
      SecurityGroupIds: *groups
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, Encrypted: true}
head_node_type: head

file_mounts:
  ~/threatweave: .
  ~/.ray/auth_token: ~/.ray/auth_token
rsync_exclude: ["**/.git", "**/.venv"]

initialization_commands:
  - mkdir -p /home/ubuntu/threatweave-home
setup_commands:
  - pip install --constraint ~/threatweave/constraints.txt ~/threatweave boto3

head_start_ray_commands:
  - ray stop # a second `ray up` finds Ray running
  # Registered models and tables go to the bucket through this server.
  - >-
    curl -sf "http://$(hostname -i):5000/health" ||
    (MLFLOW_DISABLE_TELEMETRY=true nohup mlflow server --host "$(hostname -i)" --port 5000
    --backend-store-uri sqlite:////home/ray/threatweave-home/mlflow.db
    --artifacts-destination s3://REPLACE/threatweave > ~/mlflow.log 2>&1 &)
  - >-
    ulimit -n 65536;
    THREATWEAVE_HOME=~/threatweave-home MLFLOW_TRACKING_URI="http://$(hostname -i):5000"
    THREATWEAVE_STORAGE=s3://REPLACE/checkpoints
    RAY_AUTH_MODE=token RAY_USAGE_STATS_REPORT_URL=disabled://
    ray start --head --port=6379 --disable-usage-stats --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536;
    THREATWEAVE_HOME=~/threatweave-home MLFLOW_TRACKING_URI="http://$RAY_HEAD_IP:5000"
    RAY_AUTH_MODE=token RAY_USAGE_STATS_REPORT_URL=disabled://
    ray start --address="$RAY_HEAD_IP:6379" --disable-usage-stats
