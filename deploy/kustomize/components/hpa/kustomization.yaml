# Lets Plumb read HPAs, for the HPAConflict condition.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: ClusterRole, name: plumb}
    patch: |
      - op: add
        path: /rules/-
        value: {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch]}
