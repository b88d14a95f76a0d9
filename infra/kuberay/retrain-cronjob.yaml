# One schedule kept by Kubernetes, in place of `rayolo schedule add`. Edit the job and the time.
apiVersion: v1
kind: ConfigMap
metadata:
  name: rayolo-retrain
data:
  job.yaml: |
    name: aquarium
    source: s3://my-bucket/datasets/aquarium
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: rayolo-retrain
spec:
  schedule: "0 3 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid  # with no starting deadline, missed times make one pass
  jobTemplate:
    spec:
      backoffLimit: 3  # a pass that died resumes
      podFailurePolicy:
        rules:
          - action: FailJob  # 2 is a mistake in the job, which would only repeat
            onExitCodes: {operator: In, values: [2]}
      template:
        metadata:
          labels: {app.kubernetes.io/part-of: rayolo}
        spec:
          serviceAccountName: rayolo-worker
          restartPolicy: Never
          containers:
            - name: retrain
              image: rayolo:0.1.0
              command: [rayolo, submit, --retrain, --job, /job/job.yaml, --json]
              envFrom:
                - configMapRef: {name: rayolo}
                - secretRef: {name: rayolo-nodes, optional: true}
              env:
                - {name: RAY_ADDRESS, value: "http://rayolo-head-svc:8265"}
                - name: RAY_AUTH_TOKEN
                  valueFrom:
                    secretKeyRef: {name: rayolo, key: auth_token}
              securityContext: {runAsNonRoot: true, allowPrivilegeEscalation: false}
              resources:
                requests: {cpu: 100m, memory: 512Mi}
              volumeMounts: [{name: job, mountPath: /job, readOnly: true}]
          volumes:
            - {name: job, configMap: {name: rayolo-retrain}}
