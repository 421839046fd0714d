import { expect, test } from 'vitest';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { DATABASE_ONLY, printedCommand } from '../harness/on-call.js';

const cliFixture = useCliFixtures();

const notification = (bucket: string, key: string) =>
  JSON.stringify({
    Records: [
      {
        eventName: 's3:ObjectCreated:Put',
        eventTime: '2026-03-10T14:00:00.000Z',
        s3: { bucket: { name: bucket }, object: { key, eTag: 'e', sequencer: '1' } },
      },
    ],
  });

test('what the relay set aside is listed, retried once a pipeline takes it, and discarded with a reason', async () => {
  const { cli, startRelay, bucket, queue, db } = await cliFixture();
  const relay = await startRelay(undefined, { RECONCILER_PREFIX: 'in/' });
  const bodies = [
    ['events', notification(bucket, 'forward-me')],
    ['deliveries', notification(bucket, 'record-me')],
    ['events', '\u001b[2J not JSON'],
  ];
  for (const [route, body] of bodies) await fetch(`${relay.url}/${route}`, { method: 'POST', body });
  await expect.poll(() => db.query('SELECT FROM reconciler.quarantined_message')).toHaveLength(3);

  const [listed, one, unsent] = await Promise.all([
    cli(['quarantine'], DATABASE_ONLY),
    cli(['quarantine', '--id', '3']),
    cli(['quarantine', 'retry'], { QUEUE_URL: `${queue.url}-absent` }),
  ]);
  expect(listed.stdout).toMatch(/^1 .* forward +no pipeline takes key "forward-me"/m);
  expect(one.stdout).toContain('\\u001b[2J not JSON');
  expect(unsent.code).toBe(1);

  const retried = await cli(printedCommand(listed.stderr, 'retry'));
  expect(retried).toMatchObject({ code: 1, stderr: expect.stringContaining('message 3 stays') });
  expect(await queue.keys()).toEqual(['forward-me']);
  expect(await db.query('SELECT key, source FROM reconciler.deliveries ORDER BY key')).toEqual([
    { key: 'forward-me', source: 'sink' },
    { key: 'record-me', source: 'import' },
  ]);

  await cli(printedCommand(listed.stderr, 'discard'), DATABASE_ONLY);
  expect(JSON.parse((await cli(['quarantine', '--json'])).stdout)).toEqual([]);
  expect(await db.query('SELECT * FROM reconciler.operator_actions ORDER BY id')).toMatchObject([
    { action: 'quarantine retry', detail: { messages: 2 } },
    { action: 'quarantine discard', reason: 'not events of ours', detail: { messages: 1 } },
  ]);
});
