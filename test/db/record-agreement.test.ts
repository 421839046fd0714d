import fc from 'fast-check';
import { expect, test } from 'vitest';
import { recordDelivery } from '../../lib/index.js';
import { readNotification } from '../../lib/messages/parse.js';
import { formEncode } from '../../lib/model/keys.js';
import { useEngineFixtures } from '../harness/engine-fixture.js';
import { anyKey } from '../harness/records.js';

const engineFixture = useEngineFixtures();

const wrong = fc.constantFrom(undefined, null, 7, true, [], {}, '', 'é', 'a\n', 'x'.repeat(65), 'x'.repeat(1025));
/** Seldom wrong, so that most records are valid or have a single fault. */
const mostly = (...right: fc.Arbitrary<unknown>[]) =>
  fc.oneof({ weight: 24, arbitrary: fc.oneof(...right) }, { weight: 1, arbitrary: wrong });
const among = (...values: unknown[]) => mostly(fc.constantFrom(...values));

const eventTime = fc
  .tuple(
    fc.date({ min: new Date('1960-01-01'), max: new Date('2200-01-01'), noInvalidDate: true }),
    fc.constantFrom('T', ' '),
    fc.constantFrom('', '.5', '.978', '.999999', '.123456789'),
    fc.constantFrom('Z', 'Z', '+03:00', '-09:30', '+0545'),
  )
  .map(([date, between, fraction, zone]) => date.toISOString().slice(0, 19).replace('T', between) + fraction + zone);
const ODD_TIMES = [
  '02-30T00:00:00Z',
  '13-01T00:00:00Z',
  '01-01T24:00:00Z',
  '01-01T23:59:60Z',
  '01-01T00:00:00+23:00',
  '01-01T00:00:00',
];
const NAMES = [
  ...['Put', 'Post', 'Copy', 'CompleteMultipartUpload', 'PutTagging'].map((name) => `ObjectCreated:${name}`),
  ...['Delete', 'DeleteMarkerCreated', 'NoOP'].map((name) => `ObjectRemoved:${name}`),
  'LifecycleExpiration:Delete',
  'ObjectLifecycle:Expiration:Current',
  'ObjectLifecycle:Expiration:AbortMultipartUpload',
  'ObjectAccessed:Get',
  'BucketCreated:*',
];

const testEvent = fc.constant({ Service: 'NooBaa', Event: 's3:TestEvent' });
const records = fc.record({
  eventVersion: among('2.0', '2.1', '2.5', '2.10', undefined),
  eventSource: among('minio:s3', 'aws:s3', 'ceph:s3', undefined),
  eventName: among(...NAMES, ...NAMES.map((name) => `s3:${name}`)),
  eventTime: mostly(
    ...Array(9).fill(eventTime),
    fc.constantFrom('0.000000', '0', ...ODD_TIMES.map((time) => `2026-${time}`)),
  ),
  responseElements: mostly(
    fc.constant(undefined),
    fc.record({ 'x-reconciler-gap': among('1', undefined), 'x-reconciler-replay': among('r', undefined) }),
  ),
  s3: fc.record({
    bucket: fc.record({ name: mostly(fc.constant('data')).filter((name) => !name?.length || name === 'data') }),
    object: fc.record({
      key: mostly(
        ...Array(4).fill(anyKey.map(formEncode)),
        anyKey,
        fc.constantFrom('', 'a/b+c', 'a+b', '100%', 'a%2Fb+(1)'),
        fc.constantFrom('%00', '%FF', '%C3', '%c3%a9', '%ED%A0%80', '%C0%AF', '%C3%A9'.repeat(512), 'é'.repeat(513)),
      ),
      eTag: among('abc', '"abc-2"', 'W/"abc"', '"', undefined),
      etag: among('def', undefined),
      versionId: among('v1', 'null', '', undefined),
      sequencer: among(
        '18f4724758400647',
        '0062E99A88DC407460',
        'FFFFFFFFFFFFFFFF',
        'not hex',
        undefined,
        4711,
        0,
        -1,
        1.5,
        2 ** 53,
      ),
    }),
  }),
});

test.each(['encoded', 'raw'] as const)(
  'the TypeScript parser and record_delivery read records with %s keys alike',
  async (eventKeys) => {
    const source = { endpoint: 'http://127.0.0.1', accessKey: 'no', secretKey: 'no', bucket: 'data' };
    const { db, query } = await engineFixture(source, { name: eventKeys, eventKeys });
    const outcomes = new Set();
    const property = fc.asyncProperty(
      fc.oneof({ weight: 50, arbitrary: records }, { weight: 1, arbitrary: testEvent }),
      async (record) => {
        const { events, problems } = readNotification(JSON.stringify({ Records: [record] }), eventKeys);
        const [event] = events;
        // A refusal is a data exception.
        const refusal = await recordDelivery(db, eventKeys, record).then(
          () => undefined,
          ({ code }) => code.slice(0, 2),
        );
        const rows = await query(`
      DELETE FROM reconciler.ledger WHERE pipeline_id = (SELECT id FROM reconciler.pipeline WHERE name = $1)
      RETURNING key, kind, etag, sequencer, version_id AS "versionId", from_listing AS "fromListing",
        replay_id AS "replayId", round(extract(epoch FROM event_time) * 1000)::bigint AS "eventTime"`);
        expect(refusal).toBe(problems.length === 0 ? undefined : '22');
        expect(event?.kind ? [event] : []).toMatchObject(rows);
        outcomes.add(event?.kind);
      },
    );
    await fc.assert(property, { numRuns: eventKeys === 'raw' ? 200 : 600, seed: 1 });
    expect(outcomes).toEqual(new Set(['created', 'removed', null, undefined]));
  },
);
