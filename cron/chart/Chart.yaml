apiVersion: v2
name: bucket-reconciler
description: Finds the bucket notifications that MinIO or S3 lost, and sends them again
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.27.0-0"
