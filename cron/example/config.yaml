# Every pod reads this file, so secrets stay out of it. docs/reference/configuration.md lists the settings.

# The top level applies to all pipelines.
endpoint: http://minio.minio.svc:9000
# storeCaFile: /etc/bucket-reconciler/ca.crt
minioTarget: reconciler
grace: 2m
maxInterval: 15m

pipelines:
  - bucket: uploads
    queueUrl: https://sqs.us-east-1.amazonaws.com/123456789012/uploads
    # While you adopt a bucket (docs/guides/adopting.md), find gaps and send nothing:
    # mode: observe
