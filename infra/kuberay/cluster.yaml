# A Ray cluster for the KubeRay operator. Edit the image and RAYOLO_HOME; docs/cluster.md makes the Secrets.
apiVersion: v1
kind: ConfigMap
metadata:
  name: rayolo
data:
  RAYOLO_HOME: s3://my-bucket/rayolo
  MLFLOW_TRACKING_URI: http://mlflow:5000
  AWS_DEFAULT_REGION: us-west-2
  # What the `gpu` group can grow to. `rayolo submit` refuses a job that needs more.
  RAYOLO_MAX_GPUS: "8"
---
# Give both accounts a role that may use the bucket. The operator also lets the head's account manage pods, for the
# autoscaler, so all other pods use the second.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: rayolo
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: rayolo-worker
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: rayolo
spec:
  rayVersion: "2.61.0"
  enableInTreeAutoscaling: true
  autoscalerOptions: {version: v2, idleTimeoutSeconds: 300}
  authOptions: {mode: token}  # the operator keeps the token in the Secret `rayolo`
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams: {num-cpus: "0"}
    template:
      metadata: &labels
        labels: {app.kubernetes.io/part-of: rayolo}
      spec:
        serviceAccountName: rayolo
        containers:
          - &ray
            name: ray
            image: rayolo:0.1.0
            envFrom:
              - configMapRef: {name: rayolo}
              - secretRef: {name: rayolo-nodes, optional: true}
            securityContext: {runAsNonRoot: true, allowPrivilegeEscalation: false}
            resources:
              requests: {cpu: "4", memory: 16Gi}
              limits: {cpu: "4", memory: 16Gi}
  workerGroupSpecs:
    - groupName: gpu  # its nodes need NVIDIA's driver 580 or newer
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        metadata: *labels
        spec:
          serviceAccountName: rayolo-worker
          tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
          containers:
            - <<: *ray
              resources:
                requests: {cpu: "14", memory: 48Gi, nvidia.com/gpu: "1"}
                limits: {cpu: "14", memory: 48Gi, nvidia.com/gpu: "1"}
    - groupName: mosaic
      replicas: 0
      minReplicas: 0
      maxReplicas: 4
      rayStartParams: {}
      template:
        metadata: *labels
        spec:
          serviceAccountName: rayolo-worker
          containers:
            - <<: *ray
              resources:
                requests: {cpu: "30", memory: 48Gi}
                limits: {cpu: "30", memory: 48Gi}
