import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import https from 'node:https';
import { expect, test } from 'vitest';
import { useCliFixtures } from '../../harness/cli-fixture.js';
import { createCertificates } from '../../services/certificates.js';

const cliFixture = useCliFixtures();

test('the relay serves a renewed certificate, and keeps the old one while the renewal is half done', async () => {
  const [old, renewed, { startRelay }] = await Promise.all([createCertificates(), createCertificates(), cliFixture()]);
  const files = { RECONCILER_RELAY_CERT_FILE: old.certFile, RECONCILER_RELAY_KEY_FILE: old.keyFile };
  const relay = await startRelay(undefined, files);
  const isTrustedBy = ({ ca }) =>
    once(https.get(`${relay.url}/healthz`, { ca, agent: false }), 'response').then(
      ([response]) => response.resume().statusCode === 200,
      () => false,
    );

  writeFileSync(old.certFile, renewed.cert);
  await relay.waitForOutput(/keeping the old certificate/);
  expect([await isTrustedBy(old), await isTrustedBy(renewed)]).toEqual([true, false]);

  writeFileSync(old.keyFile, renewed.key);
  await relay.waitForOutput(/serving the renewed certificate/);
  expect([await isTrustedBy(old), await isTrustedBy(renewed)]).toEqual([false, true]);
  expect(await relay.stop()).toMatchObject({ code: 0 });
});
