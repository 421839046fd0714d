import { expect, onTestFinished, test } from 'vitest';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { startGateway } from '../services/gateway.js';

const cliFixture = useCliFixtures();

test('a run works with secrets that were made with echo, also those that the AWS SDK reads', async () => {
  const { store, db, put, reconcile } = await cliFixture();
  const keys = { AWS_ACCESS_KEY_ID: `${store.accessKey}\n`, AWS_SECRET_ACCESS_KEY: `${store.secretKey}\n` };
  const own = { S3_ACCESS_KEY: `${store.accessKey}\n`, S3_SECRET_KEY: `${store.secretKey}\n` };
  await put('a');
  expect(await reconcile([], { ...own, DATABASE_URL: `${db.url}\n`, AWS_SESSION_TOKEN: 'token\n' })).toMatchObject({
    code: 0,
    sent: 1,
  });
  await put('b');
  expect(await reconcile([], { ...keys, S3_ACCESS_KEY: undefined, S3_SECRET_KEY: undefined })).toMatchObject({
    code: 0,
    sent: 1,
  });
});

test.each(['HTTPS_PROXY', 'http_proxy'])(
  '%s is not used, and who reaches a store or a sink says so once',
  async (name) => {
    const { put, cli, reconcile, startRelay } = await cliFixture();
    const proxy = await startGateway();
    onTestFinished(proxy.stop);
    const env = { [name]: proxy.url.replace('//', '//user:hunter2@') };
    await put('a');

    const { code, sent, stderr } = await reconcile([], env);
    expect({ code, sent, proxied: proxy.requests }).toEqual({ code: 0, sent: 1, proxied: [] });
    expect(JSON.parse(stderr)).toMatchObject({ level: 'warn', msg: expect.stringContaining(`${name} is not used`) });
    expect(stderr).not.toContain('hunter2');
    expect((await startRelay(undefined, env)).output()).toContain(`${name} is not used`);
    expect(await cli(['gaps'], env)).toMatchObject({ code: 0, stderr: '' });
  },
);
