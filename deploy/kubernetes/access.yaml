# The agent's account, with the least that it needs. Jobs have a namespace of their own, since a pod can mount any
# Secret and use any account of its namespace.
apiVersion: v1
kind: Namespace
metadata:
  name: mulligan
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: v1
kind: Namespace
metadata:
  name: mulligan-jobs
  # Loosen this too, if you give the agent --allow.
  labels: {pod-security.kubernetes.io/enforce: baseline}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: agent, namespace: mulligan}
---
# To know the nodes, and what other pods take of them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: mulligan-watch}
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: mulligan-watch}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: mulligan-watch}
subjects:
  - {kind: ServiceAccount, name: agent, namespace: mulligan}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: mulligan-run}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, get, delete]}
  - {apiGroups: [""], resources: [pods/resize], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
---
# One of these for each --namespace. It gives the role there alone.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: mulligan-run, namespace: mulligan-jobs}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: mulligan-run}
subjects:
  - {kind: ServiceAccount, name: agent, namespace: mulligan}
