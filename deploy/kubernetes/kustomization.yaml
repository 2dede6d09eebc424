# The supervisor and its agents, in one namespace. See docs/guides/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: roost
resources: [namespace.yaml, role.yaml, account.yaml, supervisor.yaml]
images:
  - name: roost
    newName: registry.example.com/roost:tag  # what `roost image build` printed; config.toml names it too
configMapGenerator:
  - name: roost
    files: [config.toml]
