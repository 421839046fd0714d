import dns from 'node:dns';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { loadConfig, onePipeline } from '../../lib/config/load.js';
import { listPages } from '../../lib/store/list.js';
import { openStore } from '../../lib/store/open-store.js';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { type Behaviour, startGateway } from '../services/gateway.js';
import { connectToStore, type Minio, sharedMinio, startMinio } from '../services/minio.js';

// How the store is reached: through proxies, with temporary keys, by host name, and across regions.

const cliFixture = useCliFixtures();

async function gatewayTo(upstream: string | undefined, behaviour?: Behaviour) {
  const gateway = await startGateway(upstream);
  onTestFinished(gateway.stop);
  gateway.behave(behaviour);
  return gateway;
}

describe('a proxy', () => {
  async function behind(behaviour: Behaviour) {
    const fixture = await cliFixture();
    await fixture.put('key', 'five!');
    return { ...fixture, proxied: { S3_ENDPOINT: (await gatewayTo(fixture.store.endpoint, behaviour)).url } };
  }

  test.each([undefined, '0'])("that gives HEAD the length %s does not change an object's size", async (length) => {
    const { reconcile, queue, proxied } = await behind(async ({ method }, forward) => {
      const reply = await forward();
      if (method !== 'HEAD') return reply;
      const { 'content-length': _, ...headers } = reply.headers;
      return {
        ...reply,
        headers: { ...headers, ...(length ? { 'content-length': length } : { 'transfer-encoding': 'chunked' }) },
      };
    });
    expect(await reconcile([], proxied)).toMatchObject({ code: 0, sent: 1 });
    expect(await queue.records()).toMatchObject([{ s3: { object: { size: 5 } } }]);
  });

  test('that turns HEAD into GET is named, and the policy is not', async () => {
    const { cli, proxied } = await behind((request, forward) => {
      if (request.method === 'HEAD') request.method = 'GET';
      return forward();
    });
    for (const command of ['doctor', 'reconcile']) {
      const { code, stdout, stderr } = await cli([command], proxied);
      expect(code).not.toBe(0);
      expect((stdout + stderr).replace(/\s+/g, ' ')).toContain('turns HEAD into GET');
      expect(stdout + stderr).not.toContain('allow the access key');
    }
  });

  test('that rewrites Host is named', async () => {
    const { reconcile, proxied } = await behind((request, forward) => {
      request.headers.host = 'upstream:9000';
      return forward();
    });
    expect((await reconcile([], proxied)).error).toContain('passes the Host header on unchanged');
  });
});

test('temporary keys work with their token, and without it the error asks for it', async () => {
  const store = sharedMinio();
  const { AssumeRoleProvider } = await import('minio/dist/esm/AssumeRoleProvider.mjs');
  const { endpoint: stsEndpoint, accessKey, secretKey } = store;
  const keys = await new AssumeRoleProvider({ stsEndpoint, accessKey, secretKey }).getCredentials();
  const { put, reconcile } = await cliFixture();
  await put('key');
  const temporary = { S3_ACCESS_KEY: keys.accessKey, S3_SECRET_KEY: keys.secretKey };
  expect((await reconcile([], temporary)).error).toContain('S3_SESSION_TOKEN');
  expect(await reconcile([], { ...temporary, S3_SESSION_TOKEN: keys.sessionToken })).toMatchObject({
    code: 0,
    sent: 1,
  });
});

describe('host names', () => {
  /** Lists a bucket in this process, where every name leads to loopback. */
  async function keysAt(host: string, url: string, env: Record<string, string>) {
    const { lookup } = dns;
    const spy = vi.spyOn(dns, 'lookup').mockImplementation((_, ...rest) => lookup('127.0.0.1', ...rest));
    const settings = { ...connectToStore(url).env, S3_ENDPOINT: url.replace('127.0.0.1', host), ...env };
    try {
      const store = await openStore(onePipeline(await loadConfig({ env: settings })));
      onTestFinished(store.close);
      const keys = [];
      for await (const { writes } of listPages(store, { prefix: '' })) keys.push(...writes.map(({ key }) => key));
      return keys;
    } finally {
      spy.mockRestore();
    }
  }

  async function bucketIn(env: Record<string, string>) {
    const minio: Minio = await startMinio({ env });
    onTestFinished(minio.stop);
    const bucket = await minio.createBucket();
    await minio.client.putObject(bucket, 'a key', 'x');
    return { minio, bucket };
  }

  test('the bucket goes into the host name when the store asks for that, or the setting does', async () => {
    const { minio, bucket } = await bucketIn({ MINIO_DOMAIN: 'store.invalid' });
    const refusal = { status: 403, body: '<Error><Code>SecondLevelDomainForbidden</Code></Error>' };
    const { url, requests } = await gatewayTo(minio.endpoint, ({ headers }, forward) =>
      headers.host.startsWith(bucket) ? forward() : refusal,
    );
    expect(await keysAt('store.invalid', url, { S3_BUCKET: bucket })).toEqual(['a key']);
    requests.length = 0;
    expect(await keysAt('store.invalid', url, { S3_BUCKET: bucket, RECONCILER_ADDRESSING: 'virtual' })).toEqual([
      'a key',
    ]);
    expect(requests.filter(({ path }) => path.includes(bucket))).toEqual([]);
    await expect(keysAt('127.0.0.1', url, { S3_BUCKET: bucket, RECONCILER_ADDRESSING: 'virtual' })).rejects.toThrow(
      'IP address',
    );
  });

  test.each([
    ['s3.aws.invalid', {}, 's3.eu-west-1.aws.invalid'],
    ['s3.us-east-2.aws.invalid', { S3_REGION: 'us-east-2' }, 's3.eu-west-1.aws.invalid'],
    ['s3-us-gov-west-1.aws.invalid', {}, 's3.eu-west-1.aws.invalid'],
    ['s3.dualstack.us-east-1.aws.invalid', {}, 's3.dualstack.eu-west-1.aws.invalid'],
  ])("from %s, a bucket of another region is asked at that region's host", async (host, env, regional) => {
    const { minio, bucket } = await bucketIn({});
    const moved = {
      status: 301,
      headers: { 'x-amz-bucket-region': 'eu-west-1' },
      body: '<Error><Code>PermanentRedirect</Code></Error>',
    };
    const { url } = await gatewayTo(minio.endpoint, ({ headers }, forward) =>
      headers.host.startsWith(`${regional}:`) && headers.authorization.includes('/eu-west-1/') ? forward() : moved,
    );
    expect(await keysAt(host, url, { S3_BUCKET: bucket, ...env })).toEqual(['a key']);
  });
});

test('a requester-pays bucket is read only when the setting accepts its charges', async () => {
  const { put, reconcile, store } = await cliFixture();
  await put('key');
  const { url } = await gatewayTo(store.endpoint, ({ headers }, forward) =>
    headers['x-amz-request-payer'] === 'requester'
      ? forward()
      : { status: 403, body: '<Error><Code>AccessDenied</Code></Error>' },
  );
  expect(await reconcile([], { S3_ENDPOINT: url })).toMatchObject({ code: 1, sent: 0 });
  expect(await reconcile([], { S3_ENDPOINT: url, RECONCILER_REQUESTER_PAYS: 'true' })).toMatchObject({
    code: 0,
    sent: 1,
  });
});
