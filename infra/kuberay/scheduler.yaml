# Runs what `rayolo schedule add` stored, and submits a job again when its driver dies.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rayolo-scheduler
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: &labels {app.kubernetes.io/name: scheduler, app.kubernetes.io/part-of: rayolo}
  template:
    metadata: {labels: *labels}
    spec:
      serviceAccountName: rayolo-worker
      containers:
        - name: scheduler
          image: rayolo:0.1.0
          command: [rayolo, schedule, serve]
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
