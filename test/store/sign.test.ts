import { signV4 } from 'minio/dist/esm/signing.mjs';
import { expect, test } from 'vitest';
import { signer } from '../../lib/store/sign.js';

test("signatures equal the minio package's, also when the day, the region or the keys change", () => {
  const sign = signer();
  for (const [path, body, secretAccessKey, sessionToken, region, time] of [
    [
      '/bucket?versions=&prefix=a%2Fb&encoding-type=url',
      undefined,
      'secret',
      undefined,
      'us-east-1',
      '2026-01-01T23:59:59Z',
    ],
    ['/bucket/a%20key', 'content', 'secret', undefined, 'us-east-1', '2026-01-02T00:00:00Z'],
    ['/bucket/a%20key', undefined, 'secret', undefined, 'eu-west-1', '2026-01-02T00:00:00Z'],
    ['/bucket/a%20key?versionId=null', undefined, 'rotated', 'token', 'eu-west-1', '2026-01-02T00:00:00Z'],
  ]) {
    const exchange = { method: 'GET', path, body, headers: { range: 'bytes=0-9', host: 'store.example:9000' } };
    const signed = sign(exchange, { accessKeyId: 'id', secretAccessKey, sessionToken }, region, Date.parse(time));
    const { authorization, ...headers } = signed.headers;
    const request = { ...signed, headers, protocol: 'https:' };
    expect(headers['x-amz-security-token']).toBe(sessionToken);
    expect(authorization).toBe(
      signV4(request, 'id', secretAccessKey, region, new Date(time), headers['x-amz-content-sha256']),
    );
  }
});
