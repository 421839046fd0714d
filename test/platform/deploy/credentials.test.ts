import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { useCliFixtures } from '../../harness/cli-fixture.js';
import { temporaryDirectory } from '../../services/process.js';

// The AWS SDK loads each source of credentials on demand, which a bundle can break.

const cliFixture = useCliFixtures();
const Expiration = '2999-01-01T00:00:00Z';

function fileWith(text: string): string {
  const file = join(temporaryDirectory('aws'), 'file');
  writeFileSync(file, text);
  return file;
}

async function serving(body: string): Promise<string> {
  const server = createServer((_, response) => response.end(body));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  return `http://127.0.0.1:${server.address().port}`;
}

const SOURCES = {
  'a profile': async (id, secret) => ({
    AWS_SHARED_CREDENTIALS_FILE: fileWith(`[default]\naws_access_key_id=${id}\naws_secret_access_key=${secret}\n`),
  }),
  'a process': async (AccessKeyId, SecretAccessKey) => ({
    AWS_CONFIG_FILE: fileWith(
      `[default]\ncredential_process=cat ${fileWith(JSON.stringify({ Version: 1, AccessKeyId, SecretAccessKey }))}\n`,
    ),
  }),
  "a pod's identity": async (AccessKeyId, SecretAccessKey) => ({
    AWS_CONTAINER_CREDENTIALS_FULL_URI: await serving(
      JSON.stringify({ AccessKeyId, SecretAccessKey, Token: '', Expiration }),
    ),
  }),
  "a service account's role": async (id, secret) => ({
    AWS_ROLE_ARN: 'arn:aws:iam::000000000000:role/reconciler',
    AWS_WEB_IDENTITY_TOKEN_FILE: fileWith('token'),
    AWS_ENDPOINT_URL: await serving(`
      <AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>
        <AccessKeyId>${id}</AccessKeyId><SecretAccessKey>${secret}</SecretAccessKey><Expiration>${Expiration}</Expiration>
      </Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>`),
  }),
};

test.each(Object.keys(SOURCES))('the binary reaches the store and the queue with the keys of %s', async (name) => {
  const { store, put, reconcile, queue } = await cliFixture();
  await put('lost');
  const unset = ['S3_ACCESS_KEY', 'S3_SECRET_KEY', 'AWS_ACCESS_KEY_ID', 'AWS_SECRET_ACCESS_KEY'];
  const env = {
    ...Object.fromEntries(unset.map((variable) => [variable, undefined])),
    ...{ AWS_CONFIG_FILE: '/dev/null', AWS_SHARED_CREDENTIALS_FILE: '/dev/null' },
    ...(await SOURCES[name](store.accessKey, store.secretKey)),
  };
  expect(await reconcile([], env)).toMatchObject({ error: null, sent: 1 });
  expect(await queue.keys()).toEqual(['lost']);
});
