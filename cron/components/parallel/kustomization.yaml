# Four pods share the key ranges of each run. It needs Kubernetes 1.29 or later.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - patch: |
      apiVersion: batch/v1
      kind: CronJob
      metadata:
        name: bucket-reconciler
      spec:
        jobTemplate:
          spec:
            parallelism: 4
            completions: 4
            # With backoffLimit, one dead pod would end the others, which are to take over its ranges.
            # This way they go on, nothing is retried, and the Job is still marked as failed.
            completionMode: Indexed
            backoffLimit: null
            backoffLimitPerIndex: 0
