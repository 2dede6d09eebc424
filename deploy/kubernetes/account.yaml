apiVersion: v1
kind: ServiceAccount
metadata:
  name: roost
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: roost
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: roost}
subjects:
  - {kind: ServiceAccount, name: roost}
