# The control worker and the cluster's agent. Put your own image in both, and see docs/kubernetes.md for the Secrets.
apiVersion: apps/v1
kind: Deployment
metadata: {name: worker, namespace: mulligan}
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: mulligan, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: mulligan, app.kubernetes.io/component: worker}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: worker
          image: registry.example/mulligan
          args: [worker, --log-format, json]
          envFrom:
            - secretRef: {name: temporal}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
---
# Never more than one. Its volume holds the logs, and the state of the pods that are running.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: agent, namespace: mulligan}
spec:
  replicas: 1
  serviceName: agent
  selector:
    matchLabels: {app.kubernetes.io/name: mulligan, app.kubernetes.io/component: agent}
  template:
    metadata:
      labels: {app.kubernetes.io/name: mulligan, app.kubernetes.io/component: agent}
    spec:
      serviceAccountName: agent
      enableServiceLinks: false
      securityContext: {fsGroup: 10001, fsGroupChangePolicy: OnRootMismatch}
      containers:
        - name: agent
          image: registry.example/mulligan
          args: [node, --kubernetes, --namespace, mulligan-jobs, --log-format, json]
          # A mounted Secret belongs to root and is open to our group, and Mulligan refuses such a key.
          command: [sh, -c, 'install -m 600 /secrets/key "$MULLIGAN_KEY_FILE" && exec mulligan "$@"', sh]
          env:
            - {name: MULLIGAN_KEY_FILE, value: /tmp/key}
          envFrom:
            - secretRef: {name: temporal}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 2Gi}
          volumeMounts:
            - {name: home, mountPath: /var/lib/mulligan}
            - {name: key, mountPath: /secrets, readOnly: true}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
      volumes:
        - name: key
          secret: {secretName: key}
  volumeClaimTemplates:
    - metadata: {name: home}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
