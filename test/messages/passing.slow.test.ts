import {
  S3EventNotificationEventBridgeSchema,
  S3Schema,
  SnsSqsNotificationSchema,
} from '@aws-lambda-powertools/parser/schemas';
import { describe, expect, test } from 'vitest';
import { parseNotification } from '../../lib/messages/parse.js';
import { toMessage } from '../../lib/messages/render.js';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { useEngineFixtures } from '../harness/engine-fixture.js';
import { startFakeAws } from '../harness/fake-aws.js';
import { minioRecord } from '../harness/records.js';

const cliFixture = useCliFixtures();
const engineFixture = useEngineFixtures();
const KEY = 'dir/a b+é 100%';

const PARSERS = {
  none: (body) => S3Schema.parse(body),
  sns: (body) => S3Schema.parse(JSON.parse(SnsSqsNotificationSchema.parse(body).Message)),
  eventbridge: (body) => S3EventNotificationEventBridgeSchema.parse(body),
};

test.each(Object.keys(PARSERS))(
  "with envelope %s, AWS's parser takes every kind of message, shrunk or not, and each repairs its gap",
  async (envelope) => {
    const env = {
      RECONCILER_DIALECT: 'aws',
      RECONCILER_ENVELOPE: envelope,
      RECONCILER_EVENTS: 'created,removed',
      RECONCILER_CONFIRM: 'consumer',
    };
    const { put, remove, reconcile, cli, queue, db, bucket, gaps, startRelay } = await cliFixture({ env });
    await put(KEY, 'x', { 'x-amz-meta-note': 'n'.repeat(1500) });
    await put('gone');
    await reconcile();
    await remove('gone');
    await reconcile();
    await reconcile();
    const limit = envelope === 'sns' ? 1900 : 1100;
    const replay = ['backfill', '--force', '--yes', '--key', KEY];
    expect(await cli(replay, { RECONCILER_MAX_REQUEST_BYTES: String(limit) })).toMatchObject({ code: 0 });
    const body = JSON.stringify(minioRecord(bucket, 'forwarded'));
    await fetch(`${(await startRelay()).url}/events`, { method: 'POST', body });

    const bodies = await queue.bodies();
    for (const each of bodies) PARSERS[envelope](each);
    const events = bodies.flatMap(parseNotification);
    expect(events.map(({ kind, key }) => `${kind} ${key}`).sort()).toEqual([
      `created ${KEY}`,
      `created ${KEY}`,
      'created forwarded',
      'created gone',
      'removed gone',
    ]);
    const shrunk = bodies[events.findIndex(({ replayId }) => replayId)];
    expect(JSON.stringify(JSON.stringify(shrunk)).length).toBeLessThan(limit);
    for (const { record } of events) await db.query('SELECT reconciler.record_delivery($1, $2)', [bucket, record]);
    expect(await gaps()).toMatchObject(Array(3).fill({ state: 'repaired' }));
  },
);

test('the smallest form of an AWS message still passes', async () => {
  const { put, reconcile, queue } = await cliFixture({
    env: { RECONCILER_DIALECT: 'aws', RECONCILER_MAX_REQUEST_BYTES: '200' },
  });
  await put(KEY);
  await reconcile();
  expect(S3Schema.parse((await queue.bodies())[0]).Records).toHaveLength(1);
});

describe('a re-emit', () => {
  /** What the sink gets for one lost write, when every reply of the store has these headers. */
  async function reemitOn(headers, { tenant = '', location = undefined } = {}) {
    const aws = await startFakeAws({ tenant });
    aws.meddle(({ url }, honest) => {
      const located = url.searchParams.has('location') && {
        body: `<LocationConstraint>${location ?? ''}</LocationConstraint>`,
      };
      return { ...honest, ...located, headers: { ...honest.headers, server: 'nginx', ...headers } };
    });
    const { run, sink, gaps } = await engineFixture(aws);
    await run();
    aws.put(KEY);
    aws.pass(2);
    await run();
    expect(await gaps()).toMatchObject([{ key: KEY, state: 'repaired' }]);
    expect(await run()).toMatchObject({ gaps: 0 });
    return { bucket: aws.bucket.replace(/.*:/, ''), body: JSON.parse(sink.requests[0].body) };
  }

  test.each([
    { server: 'Ceph Object Gateway (squid)' },
    { 'x-amz-request-id': 'tx00000a1b2c3d4e5f60718-0065f1a2b3-1f2e-eu' },
  ])('on Ceph, known by %j, has its dialect, its raw key, and the tenant in the ARN', async (headers) => {
    const { bucket, body } = await reemitOn(headers, { tenant: 'acme', location: 'europe' });
    expect(Object.keys(body)).toEqual(['Records']);
    expect(body.Records[0]).toMatchObject({
      eventVersion: '2.2',
      eventSource: 'ceph:s3',
      eventName: 'ObjectCreated:Put',
      awsRegion: 'europe',
      s3: {
        bucket: { name: bucket, arn: `arn:aws:s3:europe:acme:${bucket}` },
        object: { key: KEY, metadata: [], tags: [] },
      },
    });
  });

  test("on RustFS has MinIO's top-level fields, as has a forwarded event", async () => {
    const { bucket, body } = await reemitOn({ server: 'RustFS' });
    expect(body).toMatchObject({
      EventName: 's3:ObjectCreated:Put',
      Key: `${bucket}/${KEY}`,
      Records: [{ eventSource: 'rustfs:s3', s3: { object: { key: 'dir%2Fa+b%2B%C3%A9+100%25' } } }],
    });
    expect(JSON.parse(toMessage(parseNotification(body)[0], undefined))).toEqual(body);
  });

  test('on AWS has the region that the store asked to be signed for', async () => {
    const aws = await startFakeAws();
    aws.meddle(({ headers }, honest) =>
      headers.authorization.includes('/eu-west-1/')
        ? undefined
        : {
            ...honest,
            status: 400,
            body: '<Error><Code>AuthorizationHeaderMalformed</Code><Region>eu-west-1</Region></Error>',
          },
    );
    const { run, sent } = await engineFixture(aws);
    await run();
    aws.put('k');
    aws.pass(2);
    await run();
    expect(sent()).toMatchObject([{ awsRegion: 'eu-west-1' }]);
  });
});
