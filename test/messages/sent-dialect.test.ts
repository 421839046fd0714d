import { expect, onTestFinished, test } from 'vitest';
import { useEngineFixtures } from '../harness/engine-fixture.js';
import { useTappedMinio } from '../harness/tapped-minio.js';
import { start } from '../services/binary.js';

const engineFixture = useEngineFixtures();
const tappedBucket = useTappedMinio();
const AWS = { eventVersion: '2.1', eventSource: 'aws:s3', awsRegion: 'us-east-1' };

test('with dialect: aws, the relay and re-emits give MinIO the form of AWS, and both still cover their writes', async () => {
  const source = await tappedBucket();
  const { client, bucket, put, remove, eventOf } = source;
  const { settings, sink, run, sent, deliver } = await engineFixture(source, {
    dialect: 'aws',
    events: 'created,removed',
  });
  const sets = Object.entries(settings).flatMap(([name, value]) => ['--set', `${name}=${value}`]);
  const relay = start(['relay', '--listen', '127.0.0.1:0', ...sets]);
  onTestFinished(() => relay.kill());
  const [, url] = await relay.waitForOutput(/"url":"(.*?)"/);

  const relayed = [
    await put('dir/a b+é', ''),
    await eventOf(() => client.setObjectTagging(bucket, 'dir/a b+é', { colour: 'red' })),
    await put('gone'),
    await remove('gone'),
  ];
  for (const record of relayed) {
    const response = await fetch(`${url}/events`, { method: 'POST', body: JSON.stringify({ Records: [record] }) });
    expect(response.status).toBe(200);
  }
  await expect.poll(async () => (await run({}, { dryRun: true })).gaps).toBe(0);
  await put('dir/lost 100%', '');
  expect(await run()).toMatchObject({ gaps: 1, sent: 1 });

  const { sequencer } = relayed[0].s3.object;
  expect(sent()).toMatchObject([
    { ...AWS, eventName: 'ObjectCreated:Put', s3: { object: { key: 'dir/a+b%2B%C3%A9', size: 0, sequencer } } },
    { ...AWS, eventName: 'ObjectTagging:Put' },
    { ...AWS, eventName: 'ObjectCreated:Put', s3: { object: { key: 'gone', size: 1 } } },
    { ...AWS, eventName: 'ObjectRemoved:Delete' },
    {
      ...AWS,
      eventName: 'ObjectCreated:Put',
      s3: { bucket: { name: bucket }, object: { key: 'dir/lost+100%25', size: 0 } },
    },
  ]);
  for (const { body } of sink.requests) expect(Object.keys(JSON.parse(body))).toEqual(['Records']);

  expect(await deliver(sent()[0], 'consumer')).toBe(1);
  expect(await deliver(relayed[0], 'consumer'), 'the same event in either dialect').toBe(0);
  expect(await run()).toMatchObject({ gaps: 0, sent: 0 });
});
