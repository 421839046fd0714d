// What a run costs when keys hold their time.
import assert from 'node:assert/strict';
import pLimit from 'p-limit';
import { minioRecord } from '../harness/records.js';
import { ID_MAKERS, today } from '../harness/timed-keys.js';
import type { Fixture } from './fixture.js';
import { rcloneListing } from './listing.js';
import { inPairs, type Result, sized } from './measure.js';
import { padded, TENANTS } from './seed.js';

const WRITES = sized(1000, 20);

const LAYOUTS = {
  dated: { prefix: 'tenants/*/{yyyy}/{MM}/{dd}/', nameOf: (number: number) => `${today()}/${number}.json` },
  ids: { prefix: 'tenants/*/{ulid}', nameOf: (number: number) => `${ID_MAKERS.ulid(Date.now())}-${number}.json` },
};

/** Gives a function that times one windowed run, after new writes of which a tenth were lost. It then removes them. */
async function windowedRun(fixture: Fixture, bucket: string, { prefix, nameOf }) {
  const { client } = fixture.minio;
  const { db, cli, settle } = await fixture.delivered(bucket, { RECONCILER_PREFIX: prefix, RECONCILER_GRACE: '0s' });
  await cli(['reconcile']).then(settle);
  return async (more = {}) => {
    const keys = Array.from({ length: WRITES }, (_, n) => `tenants/${padded(n % TENANTS)}/${nameOf(n)}`);
    try {
      const records = await pLimit(8).map(keys, async (key) => {
        const { etag } = await client.putObject(bucket, key, 'x');
        const sequencer = (BigInt(Date.now()) * 1_000_000n).toString(16).toUpperCase();
        return minioRecord(bucket, key, { eventTime: new Date().toISOString(), object: { eTag: etag, sequencer } });
      });
      const delivered = JSON.stringify(records.slice(WRITES / 10));
      await db.query('SELECT reconciler.record_delivery($1, each) FROM jsonb_array_elements($2) each', [
        bucket,
        delivered,
      ]);
      const measured = await cli(['reconcile', '--json'], more);
      const [{ full, listed, sent }] = JSON.parse(measured.stdout).pipelines;
      assert.deepEqual({ full, listed, sent }, { full: false, listed: WRITES, sent: WRITES / 10 });
      return measured;
    } finally {
      await client.removeObjects(bucket, keys);
    }
  };
}

async function listCallsOf(fixture: Fixture, run, settings): Promise<number> {
  const { url, listings } = await fixture.proxy(0);
  await run({ ...settings, S3_ENDPOINT: url });
  return listings.length;
}

/** One way to run, and the share of rclone's time that it may take. */
interface Case {
  label: string;
  settings: Record<string, string>;
  limit: number;
}

function layoutBenchmark(name: keyof typeof LAYOUTS, cases: Case[]) {
  const layout = LAYOUTS[name];
  return async function* (fixture: Fixture): AsyncGenerator<Result> {
    const large = await windowedRun(fixture, `${name}-1m`, layout);
    const small = await windowedRun(fixture, `${name}-100k`, layout);
    const listing = await rcloneListing(fixture, fixture.minio.endpoint, `${name}-1m`);
    for (const { label, settings, limit } of cases) {
      const { ratio, own, other } = await inPairs(() => large(settings), listing, 3);
      yield {
        work: `${label} over 1,000,000 objects under ${layout.prefix}, against rclone`,
        figure: `${ratio.toFixed(3)}×: ${own.seconds.toFixed(2)} s against ${other.seconds.toFixed(1)} s`,
        target: `at most ${limit}×`,
        met: ratio <= limit,
      };
      const [many, few] = [await listCallsOf(fixture, large, settings), await listCallsOf(fixture, small, settings)];
      yield {
        work: 'its LIST calls, against those with 100,000',
        figure: `${many} against ${few}`,
        target: 'at most 1.2×',
        met: many <= 1.2 * few,
      };
    }
  };
}

// By default, the window holds two dates in the hour after midnight. These overlaps give each case at any hour.
export const dated = layoutBenchmark('dated', [
  { label: 'a run of one date', settings: { RECONCILER_OVERLAP: '1m' }, limit: 0.05 },
  { label: 'a run of two dates', settings: { RECONCILER_OVERLAP: '24h' }, limit: 0.05 },
]);
export const ids = layoutBenchmark('ids', [{ label: 'a run', settings: {}, limit: 0.1 }]);
