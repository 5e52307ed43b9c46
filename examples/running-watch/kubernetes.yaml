# Two watchers: each task runs on one, and the other stands by. Build the repository's Dockerfile, and push it to your
# registry. Put your files in the ConfigMap `sluice-tasks`, and CONSUL_HTTP_ADDR and CONSUL_HTTP_TOKEN in the Secret `sluice`.
apiVersion: v1
kind: ConfigMap
metadata:
  name: sluice-api
data:
  api.hcl: |
    api { address = "0.0.0.0" }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: sluice-watch
spec:
  replicas: 2
  serviceName: sluice-watch
  selector:
    matchLabels: { app: sluice-watch }
  template:
    metadata:
      labels: { app: sluice-watch }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "8558" }
    spec:
      # Running applies finish first.
      terminationGracePeriodSeconds: 600
      securityContext: { runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000 }
      containers:
        - name: watch
          image: registry.example.com/sluice:0.3.0
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          envFrom:
            - secretRef: { name: sluice }
          ports:
            - { name: api, containerPort: 8558 }
          livenessProbe:
            httpGet: { path: /v1/health, port: api }
          readinessProbe:
            httpGet: { path: /v1/ready, port: api }
            timeoutSeconds: 3
          volumeMounts:
            - { name: config, mountPath: /etc/sluice }
            - { name: work, mountPath: /var/lib/sluice }
      volumes:
        - name: config
          projected:
            sources:
              - configMap: { name: sluice-api }
              - configMap: { name: sluice-tasks }
  # A watcher keeps here the states that Consul could not take, and its copy for after a restore.
  volumeClaimTemplates:
    - metadata: { name: work }
      spec:
        accessModes: [ReadWriteOnce]
        resources: { requests: { storage: 5Gi } }
