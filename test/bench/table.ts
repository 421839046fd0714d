import assert from 'node:assert/strict';
import { start } from '../services/binary.js';
import type { Fixture } from './fixture.js';
import { rcloneListing } from './listing.js';
import { inPairs, measure, type Result } from './measure.js';
import { BUCKETS, objectsIn, seed } from './seed.js';

const QUERY = 'select object_key as key, etag from documents where processed_at is not null';
const INDEX = 'CREATE INDEX by_key ON documents (object_key)';
const MOST_MIB = 256;

/** A row for each object, in no order that would favour a look-up. */
async function applicationOf({ minio, postgres }: Fixture, bucket: string) {
  await seed(minio, bucket, BUCKETS[bucket]);
  const app = await postgres.createDatabase();
  await app.query(
    `CREATE TABLE documents AS
     SELECT prefix || 'object-' || lpad(n::text, 4, '0') || '.json' AS object_key, md5('{"index":' || n || '}') AS etag, now() AS processed_at
     FROM unnest('{${BUCKETS[bucket]}}'::text[]) prefix, generate_series(0, 999) n ORDER BY random()`,
  );
  async function change(statement: string) {
    for (const each of [statement, 'VACUUM ANALYZE', 'CHECKPOINT']) await app.query(each);
  }
  return { change, env: { S3_BUCKET: bucket, RECONCILER_FEED_DATABASE_URL: app.url, RECONCILER_FEED_QUERY: QUERY } };
}

export async function* check(fixture: Fixture): AsyncGenerator<Result> {
  for (const [bucket, rounds] of [
    ['folders-100k', 5],
    ['folders-1m', 3],
  ] as const) {
    const objects = objectsIn(bucket).toLocaleString('en-US');
    const { env, change } = await applicationOf(fixture, bucket);
    const peer = await rcloneListing(fixture, fixture.minio.endpoint, bucket);
    for (const [work, flags, statement] of [
      ['check', [], INDEX],
      ['check --orphans', ['--orphans']],
      ['check without an index', [], 'DROP INDEX by_key'],
    ] as const) {
      if (statement) await change(statement);
      async function ours() {
        const measured = await measure(() =>
          start(['check', ...flags], { env: { ...fixture.minio.env, ...env, RECONCILER_GRACE: '0s' } }),
        );
        assert.match(measured.stdout, new RegExp(`all ${objects} objects|0 of ${objects} rows`));
        return measured;
      }
      const { ratio, figure, own } = await inPairs(ours, peer, rounds);
      yield {
        work: `${work}, of ${objects} objects, against rclone`,
        figure: `${figure}, in ${own.peakMiB} MiB`,
        target: `at most 1×, in ${MOST_MIB} MiB`,
        met: ratio <= 1 && own.peakMiB <= MOST_MIB,
      };
    }
  }
}

/** Before each run the ledger forgets 1,000 writes that lie all over the bucket, so that every page has some that are new. */
export async function* table(fixture: Fixture): AsyncGenerator<Result> {
  const { env, change } = await applicationOf(fixture, 'folders-100k');
  await change(INDEX);
  const objects = objectsIn('folders-100k');
  const [asking, relayed] = [await fixture.pipeline(env), await fixture.delivered('folders-100k')];
  await asking.db.query(
    `UPDATE reconciler.coverage SET since = 'epoch', since_by_database = 'epoch', on_store_clock = true`,
  );
  await asking.fullRun(objects).then(asking.settle);
  async function ours() {
    await asking.db.query(`DELETE FROM reconciler.ledger WHERE key LIKE '%00.json'`);
    const measured = await asking.fullRun(objects);
    assert.deepEqual(await asking.db.query('SELECT count(*)::integer FROM reconciler.ledger'), [{ count: objects }]);
    return measured;
  }
  const { ratio, figure } = await inPairs(ours, () => relayed.fullRun(objects), 9);
  yield {
    work: 'a run of 100,000 objects that asks the table about 1,000, against one that the relay has fed',
    figure,
    target: 'at most 1.1×',
    met: ratio <= 1.1,
  };
}
