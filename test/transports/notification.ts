/** A re-emit with every field that MinIO sends. */
export const notification = (key: string, bucket = 'data') => ({
  EventName: 's3:ObjectCreated:Put',
  Key: `${bucket}/${key}`,
  Records: [
    {
      eventVersion: '2.0',
      eventSource: 'minio:s3',
      awsRegion: '',
      eventTime: '2026-12-25T08:36:41.978Z',
      eventName: 's3:ObjectCreated:Put',
      userIdentity: { principalId: 'uploader' },
      requestParameters: { principalId: 'uploader', region: '', sourceIPAddress: '127.0.0.1' },
      responseElements: {
        'x-amz-id-2': 'dd9025bab4ad464b049177c95eb6ebf374d3b3fd1af9251148b658df7ac2e3e8',
        'x-amz-request-id': '18F47247583A1B2C',
        'x-minio-deployment-id': '6f1b0c52-7d1e-4a57-9d0b-2f4c8f1f7a10',
        'x-minio-origin-endpoint': 'http://127.0.0.1:9000',
        'x-reconciler-gap': '17',
      },
      s3: {
        s3SchemaVersion: '1.0',
        configurationId: 'Config',
        bucket: { name: bucket, ownerIdentity: { principalId: 'uploader' }, arn: 'arn:aws:s3:::data' },
        object: {
          key: encodeURIComponent(key),
          size: 1,
          eTag: '9dd4e461268c8034f5c8564e155c67a6',
          contentType: 'text/plain',
          userMetadata: { 'content-type': 'text/plain' },
          versionId: '0b7d5c1e-3f0a-4f4e-8a55-6f3f1f0c9b21',
          sequencer: '18F4724758400647',
        },
      },
      source: { host: '127.0.0.1', port: '', userAgent: 'MinIO (linux; x64) minio-js/8.0.7' },
    },
  ],
});
