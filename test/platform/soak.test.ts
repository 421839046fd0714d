import { createHash } from 'node:crypto';
import { SendMessageCommand } from '@aws-sdk/client-sqs';
import { describe, expect, onTestFinished, test } from 'vitest';
import { minioRecord } from '../harness/records.js';
import { sharedMinio } from '../services/minio.js';
import { startSqs } from '../services/sqs.js';
import { audit, type Finding, versionsIn, type Word, wordsIn } from '../soak/audit.js';
import { soakFourNodes } from '../soak/four-nodes.js';
import { soak } from '../soak/soak.js';

test.each([false, true])('a short soak loses events, and ends with none lost; versioned: %s', async (versioned) => {
  const { problems, histories, counts, apart } = await soak({ seconds: 20, seed: 2, versioned });
  expect(problems, histories.join('\n')).toEqual([]);
  expect(counts.reemits).toBeGreaterThan(0);
  // One node refuses no write by halves.
  expect([...apart.announcedNotStored, ...apart.latestDiffers]).toEqual([]);
});

test("a short soak through RabbitMQ ends with none lost at the application's queue", async () => {
  const options = { seconds: 25, seed: 2, versioned: true, broker: true, breaksOnlyRoute: true };
  const { problems, histories, counts } = await soak(options);
  expect(problems, histories.join('\n')).toEqual([]);
  expect(counts.reemits).toBeGreaterThan(0);
});

// A node that is killed can leave a lock, for which a write then waits up to two minutes.
test('a short soak on four nodes ends with a true last event of every key', { timeout: 360_000 }, async () => {
  // This seed kills a node, and then cuts one off.
  const options = { seconds: 15, seed: 2, versioned: false, waitsForRejoin: true };
  const { problems, histories, counts } = await soakFourNodes(options);
  expect(problems, histories.join('\n')).toEqual([]);
  expect(counts.refused).toBeGreaterThan(0);
  expect(counts.foundByWatch).toBeGreaterThan(0);
  expect(counts.reemits).toBeGreaterThan(0);
});

describe("the soak's audit", () => {
  const REEMIT = { responseElements: { 'x-reconciler-gap': '1' } };
  const md5 = (body: string) => createHash('md5').update(body).digest('hex');
  /** Sequencers that are later than any write of these tests. */
  const at = (step: number) => (BigInt(Date.UTC(2100, 0) + step) * 1_000_000n).toString(16);
  const said =
    (eventName: string, body?: string) =>
    (key: string, sequencer: string, { versionId = undefined, ...fields } = {}) =>
      minioRecord('bucket', key, { eventName, ...fields, object: { sequencer, versionId, eTag: body && md5(body) } });
  const put = said('s3:ObjectCreated:Put', 'x');
  const putOther = said('s3:ObjectCreated:Put', 'other');
  const removal = said('s3:ObjectRemoved:Delete');
  const marker = said('s3:ObjectRemoved:DeleteMarkerCreated');
  const noOp = said('s3:ObjectRemoved:NoOP');

  function findings({ wrong, apart }: ReturnType<typeof audit>) {
    const found = Object.entries<Finding[]>({ wrong, ...apart }).filter(([, list]) => list.length > 0);
    return Object.fromEntries(found.map(([name, list]) => [name, list.map(({ text }) => text)]));
  }

  /** Of an unversioned bucket that holds only `live`. */
  async function findingsOn(records: unknown[], wasForgotten?: (word: Word) => boolean) {
    const { client, createBucket } = sharedMinio();
    const bucket = await createBucket();
    await client.putObject(bucket, 'live', 'x');
    const stored = await versionsIn(client, bucket);
    return findings(audit({ stored, words: wordsIn(records), versioned: false, wasForgotten }));
  }

  const truth = put('live', at(5));
  test.each([
    ['a true word', [removal('live', at(1)), truth, truth, put('gone', at(1)), removal('gone', at(2))], []],
    ['a delete that did nothing', [truth, noOp('live', at(9))], []],
    ['a loss', [], ['live exists, and was never announced']],
    ['a lost overwrite', [putOther('live', at(1))], ['live was written again unannounced']],
    ['a lost write of the same bytes', [put('live', '1')], ['live was written again unannounced']],
    [
      'a lost removal',
      [truth, put('gone', at(1))],
      ['gone is gone, and is said to exist, by sequencer', 'gone is gone, and is said to exist, by arrival'],
    ],
    [
      'a false removal',
      [truth, removal('live', at(6), REEMIT)],
      ['live exists, and is said to be removed, by sequencer', 'live exists, and is said to be removed, by arrival'],
    ],
    ['a late removal', [truth, removal('live', at(1))], ['live exists, and is said to be removed, by arrival']],
    ['a late overwrite', [truth, putOther('live', at(1))], ['live is said to have another etag, by arrival']],
    [
      'a late creation',
      [truth, removal('gone', at(2)), put('gone', at(1))],
      ['gone is gone, and is said to exist, by arrival'],
    ],
    [
      'a re-emit that sorts too late',
      [putOther('live', at(6), REEMIT), truth],
      ['live is said to have another etag, by sequencer'],
    ],
  ])('judges %s', async (_name, records, wrong) => {
    expect(await findingsOn(records)).toEqual(wrong.length > 0 ? { wrong } : {});
  });

  test("excuses MinIO's own sequencers for the first consumer only", async () => {
    const misledByMinio = ['live exists, and is said to be removed, by sequencer'];
    expect(await findingsOn([removal('live', at(6)), truth])).toEqual({ misledByMinio });
    expect(await findingsOn([truth, removal('live', at(6))])).toEqual({
      misledByMinio,
      wrong: ['live exists, and is said to be removed, by arrival'],
    });
  });

  test('excuses a word that was forgotten, but never a loss', async () => {
    const records = [putOther('live', at(1)), put('gone', at(1))];
    expect(await findingsOn(records, () => true)).toEqual({
      wrong: ['live was written again unannounced'],
      forgotten: ['gone is gone, and is said to exist, by sequencer', 'gone is gone, and is said to exist, by arrival'],
    });
  });

  test('judges each version and delete marker', async () => {
    const { client, createBucket } = sharedMinio();
    const bucket = await createBucket(undefined, { versioned: true });
    await client.putObject(bucket, 'key', 'x');
    await client.removeObject(bucket, 'key');
    const stored = await versionsIn(client, bucket);
    const [version, deletion] = stored.map(({ versionId }) => ({ versionId }));
    const [ofVersion, ofMarker] = stored.map(({ versionId }) => `version ${versionId} of key`);
    const judge = (...records: unknown[]) => findings(audit({ stored, words: wordsIn(records), versioned: true }));
    const [created, deleted] = [put('key', at(2), version), marker('key', at(3), deletion)];

    expect(judge(deleted, created)).toEqual({});
    expect(judge(deleted)).toEqual({ wrong: [`${ofVersion} exists, and was never announced`] });
    expect(judge(putOther('key', at(2), version), removal('key', at(3), deletion))).toEqual({
      wrong: [`${ofVersion} was never announced as what it is`, `${ofMarker} was never announced as what it is`],
    });
    expect(judge(created, deleted, put('key', at(1), deletion))).toEqual({
      wrong: [`${ofMarker} is a delete marker, and is said to be an object, by arrival`],
    });
    expect(judge(created, deleted, put('key', at(4), { versionId: 'refused' }))).toEqual({
      announcedNotStored: ['version refused of key was announced, and is not stored'],
      latestDiffers: ['the latest version of key is not its last event by sequencer'],
    });
  });

  test('hears messages in the order in which the queue accepted them', async () => {
    const sqs = await startSqs();
    onTestFinished(sqs.stop);
    const queue = await sqs.createQueue();
    const sent = Array.from({ length: 50 }, (_, n) => (n * 37) % 50);
    for (const n of sent) await sqs.client.send(new SendMessageCommand({ QueueUrl: queue.url, MessageBody: `${n}` }));
    expect(await queue.bodies()).toEqual(sent);
  });
});
