import { describe, expect, test } from 'vitest';
import { useEngineFixtures } from '../harness/engine-fixture.js';
import { stateAfter } from '../harness/ordering-consumer.js';
import { useTappedMinio } from '../harness/tapped-minio.js';
import { KMS_KEY_ID } from '../services/minio.js';

const engineFixture = useEngineFixtures();

describe.each(['2023.08.23', '2025.01.20'])('on MinIO %s', (release) => {
  const tappedBucket = useTappedMinio(release);
  const setUp = async () => {
    const source = await tappedBucket();
    return { ...source, ...(await engineFixture(source)) };
  };

  /** Each gives the events that arrived, and the one whose loss matters. */
  const losses = {
    'the same bytes again': async ({ put }) => ({ arrived: [await put('k', 'A')], lost: await put('k', 'A') }),
    'A, B, A': async ({ put }) => ({ arrived: [await put('k', 'A'), await put('k', 'B')], lost: await put('k', 'A') }),
    'delete, then recreate': async ({ put, remove }) => ({
      arrived: [await put('k', 'A'), await remove('k')],
      lost: await put('k', 'A'),
    }),
    'a Put of which only the tagging event arrived': async ({ put, eventOf, client, bucket }) => ({
      lost: await put('k', 'A'),
      arrived: [await eventOf(() => client.setObjectTagging(bucket, 'k', { colour: 'red' }))],
    }),
  };

  test.each(Object.keys(losses))('%s is found, once, and sorts last', async (name) => {
    const cliFixture = await setUp();
    const { arrived, lost } = await losses[name](cliFixture);
    await cliFixture.deliver({ Records: arrived });

    expect(await cliFixture.run()).toMatchObject({ gaps: 1, sent: 1 });
    expect(await cliFixture.run()).toMatchObject({ checked: 1, gaps: 0, sent: 0 });
    expect(stateAfter([...cliFixture.sent(), ...arrived])).toEqual({ k: lost.s3.object.eTag });
    expect(await cliFixture.gaps()).toMatchObject([{ key: 'k', state: 'repaired', original_seen_at: null }]);
  });

  test('a lost write followed by a delivered overwrite sends nothing', async () => {
    const { put, deliver, run, gaps, sent } = await setUp();
    for (const key of ['before a run', 'same bytes']) await put(key, 'A');
    await deliver(await put('before a run', 'B'));
    await deliver(await put('same bytes', 'A'));
    await put('found first', 'A');
    expect(await run({ mode: 'observe' })).toMatchObject({ gaps: 1 });
    await deliver(await put('found first', 'B'));

    expect(await run()).toMatchObject({ checked: 3, gaps: 0, superseded: 1 });
    expect(sent()).toEqual([]);
    expect(await gaps()).toMatchObject([{ key: 'found first', state: 'superseded' }]);
  });

  test('copied, multipart and encrypted objects give no false gap, and are repaired when their event is lost', async () => {
    const { client, bucket, put, eventOf, deliver, run, sent } = await setUp();
    const sse = 'X-Amz-Server-Side-Encryption';
    const kms = { [sse]: 'aws:kms', [`${sse}-Aws-Kms-Key-Id`]: KMS_KEY_ID };
    const multipart = (headers) => (key) =>
      eventOf(async () => {
        const uploadId = await client.initiateNewMultipartUpload(bucket, key, headers);
        const query = `partNumber=1&uploadId=${uploadId}`;
        const part = await client.makeRequestAsync(
          { method: 'PUT', bucketName: bucket, objectName: key, query },
          'part',
        );
        await client.completeMultipartUpload(bucket, key, uploadId, [{ part: 1, etag: part.resume().headers.etag }]);
      });
    const ways = Object.entries({
      copy: (key) => eventOf(() => client.copyObject(bucket, key, `/${bucket}/source`)),
      multipart: multipart({}),
      'multipart-sse-s3': multipart({ [sse]: 'AES256' }),
      'multipart-sse-kms': multipart(kms),
      'sse-s3': (key) => put(key, 'secret', { [sse]: 'AES256' }),
      'sse-kms': (key) => put(key, 'secret', kms),
      empty: (key) => put(key, ''),
      folder: (key) => put(`${key}/`, ''),
    });
    await deliver(await put('source'));
    for (const [name, write] of ways) await deliver(await write(`delivered-${name}`));
    expect(await run()).toMatchObject({ checked: ways.length + 1, gaps: 0 });

    const lost = [];
    for (const [name, write] of ways) lost.push(await write(`lost-${name}`));
    expect(await run()).toMatchObject({ gaps: ways.length, sent: ways.length });
    const essentials = (records) =>
      Object.fromEntries(records.map(({ s3: { object } }) => [object.key, [object.eTag, object.size]]));
    expect(essentials(sent())).toEqual(essentials(lost));
    expect(await run()).toMatchObject({ gaps: 0, sent: 0 });
  });

  test('an original that turns up closes an unsent gap as late, and only marks a repaired one', async () => {
    const { put, deliver, run, gaps, sentKeys } = await setUp();
    const [early, tardy] = [await put('early'), await put('tardy')];
    await run({ mode: 'observe' });
    await deliver(early);
    expect(await run()).toMatchObject({ late: 1, sent: 1 });
    await deliver(tardy);

    expect(sentKeys()).toEqual(['tardy']);
    const [late, repaired] = await gaps();
    expect(late).toMatchObject({ state: 'late', original_seen_at: expect.any(Date) });
    expect(repaired).toMatchObject({ state: 'repaired' });
    // The older release's sequencer is not the write's time, so its original may not pair.
    if (release > '2023.10') expect(repaired.original_seen_at).toBeInstanceOf(Date);
  });
});
