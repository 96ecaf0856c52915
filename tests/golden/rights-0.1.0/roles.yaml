---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: first-ebs-janitor
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: ebs-janitor
    app.kubernetes.io/instance: "first"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/managed-by: Helm
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: first-ebs-janitor-audit
  labels:
    app.kubernetes.io/name: ebs-janitor
    app.kubernetes.io/instance: "first"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/managed-by: Helm
rules:
  - apiGroups: [""]
    resources: [persistentvolumes, persistentvolumeclaims, pods]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list]
  # A workload's template can name a volume inline, which holds it.
  - apiGroups: [""]
    resources: [replicationcontrollers]
    verbs: [list]
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets, daemonsets]
    verbs: [list]
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: first-ebs-janitor-audit
  labels:
    app.kubernetes.io/name: ebs-janitor
    app.kubernetes.io/instance: "first"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/managed-by: Helm
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: first-ebs-janitor-audit
subjects:
  - kind: ServiceAccount
    name: first-ebs-janitor
    namespace: "kube-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: first-ebs-janitor-audit-state
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: ebs-janitor
    app.kubernetes.io/instance: "first"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/managed-by: Helm
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [ebs-janitor-state]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [ebs-janitor]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: first-ebs-janitor-audit-state
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: ebs-janitor
    app.kubernetes.io/instance: "first"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/managed-by: Helm
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: first-ebs-janitor-audit-state
subjects:
  - kind: ServiceAccount
    name: first-ebs-janitor
    namespace: "kube-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: first-ebs-janitor-enforce
  labels:
    app.kubernetes.io/name: ebs-janitor
    app.kubernetes.io/instance: "first"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/managed-by: Helm
rules:
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [patch, delete]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: first-ebs-janitor-enforce
  labels:
    app.kubernetes.io/name: ebs-janitor
    app.kubernetes.io/instance: "first"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/managed-by: Helm
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: first-ebs-janitor-enforce
subjects:
  - kind: ServiceAccount
    name: first-ebs-janitor
    namespace: "kube-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: first-ebs-janitor-enforce-state
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: ebs-janitor
    app.kubernetes.io/instance: "first"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/managed-by: Helm
rules:
  # RBAC cannot limit `create` to a name.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [ebs-janitor-state]
    verbs: [update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [ebs-janitor]
    verbs: [update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: first-ebs-janitor-enforce-events
  namespace: "default"
  labels:
    app.kubernetes.io/name: ebs-janitor
    app.kubernetes.io/instance: "first"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/managed-by: Helm
rules:
  # Events about PVs and Nodes, which have no namespace, belong in `default`.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: first-ebs-janitor-enforce-state
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: ebs-janitor
    app.kubernetes.io/instance: "first"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/managed-by: Helm
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: first-ebs-janitor-enforce-state
subjects:
  - kind: ServiceAccount
    name: first-ebs-janitor
    namespace: "kube-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: first-ebs-janitor-enforce-events
  namespace: "default"
  labels:
    app.kubernetes.io/name: ebs-janitor
    app.kubernetes.io/instance: "first"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/managed-by: Helm
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: first-ebs-janitor-enforce-events
subjects:
  - kind: ServiceAccount
    name: first-ebs-janitor
    namespace: "kube-system"
