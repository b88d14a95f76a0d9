# MLflow on your PostgreSQL, with its artifacts below RAYOLO_HOME.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mlflow
spec:
  selector:
    matchLabels: &labels {app.kubernetes.io/name: mlflow, app.kubernetes.io/part-of: rayolo}
  template:
    metadata: {labels: *labels}
    spec:
      serviceAccountName: rayolo-worker
      enableServiceLinks: false  # or the Service sets MLFLOW_PORT to a URL, which MLflow reads as its port
      containers:
        - name: mlflow
          image: rayolo:0.1.0
          command: [mlflow, server, --host=0.0.0.0, --port=5000]
          args:
            - --allowed-hosts=mlflow:5000,localhost:5000,127.0.0.1:5000
            - --artifacts-destination=$(RAYOLO_HOME)/mlflow
          envFrom:
            - configMapRef: {name: rayolo}
            - secretRef: {name: rayolo-nodes, optional: true}
            - secretRef: {name: rayolo-mlflow}  # MLFLOW_BACKEND_STORE_URI
          readinessProbe:
            tcpSocket: {port: 5000}
          securityContext: {runAsNonRoot: true, allowPrivilegeEscalation: false}
          resources:
            requests: {cpu: "1", memory: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: mlflow
spec:
  selector: {app.kubernetes.io/name: mlflow, app.kubernetes.io/part-of: rayolo}
  ports: [{port: 5000}]
---
# MLflow asks for no password, so only rayolo's pods may call it. `kubectl port-forward` is not affected.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: rayolo-mlflow
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: mlflow, app.kubernetes.io/part-of: rayolo}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/part-of: rayolo}
