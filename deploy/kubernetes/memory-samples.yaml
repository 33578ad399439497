# For an agent with --sample-memory. It lets it read the kubelets' metrics, and nothing else of theirs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: mulligan-metrics}
rules:
  - {apiGroups: [""], resources: [nodes/metrics], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: mulligan-metrics}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: mulligan-metrics}
subjects:
  - {kind: ServiceAccount, name: agent, namespace: mulligan}
