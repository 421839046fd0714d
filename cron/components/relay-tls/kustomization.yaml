# The relay serves HTTPS, with the certificate in the Secret bucket-reconciler-relay-tls.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: bucket-reconciler-relay
      spec:
        template:
          spec:
            containers:
              - name: main
                env:
                  - {name: RECONCILER_RELAY_CERT_FILE, value: /etc/relay-tls/tls.crt}
                  - {name: RECONCILER_RELAY_KEY_FILE, value: /etc/relay-tls/tls.key}
                volumeMounts:
                  - {name: tls, mountPath: /etc/relay-tls, readOnly: true}
                startupProbe: {httpGet: {scheme: HTTPS}}
                readinessProbe: {httpGet: {scheme: HTTPS}}
                livenessProbe: {httpGet: {scheme: HTTPS}}
            volumes:
              - name: tls
                secret: {secretName: bucket-reconciler-relay-tls}
