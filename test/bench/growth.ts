// Costs that must grow no faster than the work: each at its usual size, and at ten times that.
import assert from 'node:assert/strict';
import { readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { openDatabase } from '../../lib/db/database.js';
import { highestSequencers } from '../../lib/db/ledger-lookups.js';
import { routeMessage } from '../../lib/feed/route.js';
import { isCovered } from '../../lib/model/cover.js';
import { readProjectFile } from '../deploy/files.js';
import { minioRecord } from '../harness/records.js';
import { start } from '../services/binary.js';
import { temporaryDirectory } from '../services/process.js';
import type { Fixture } from './fixture.js';
import { inPairs, measure, type Result, secondsOf, sized } from './measure.js';
import { padded } from './seed.js';

type Side = Parameters<typeof inPairs>[0];

async function growth(work: string, large: Side, small: Side, limit = 15): Promise<Result> {
  const { ratio, figure } = await inPairs(large, small, 3);
  return { work, figure, target: `at most ${limit}×`, met: ratio <= limit };
}

export async function* markers(fixture: Fixture): AsyncGenerator<Result> {
  const { client, createBucket } = fixture.minio;
  async function repairOf(versions: number): Promise<Side> {
    const bucket = `markers-${versions}`;
    if (!(await client.bucketExists(bucket))) {
      await createBucket(bucket, { versioned: true });
      for (let pair = 0; pair < versions / 2; pair++) {
        await client.putObject(bucket, 'key', 'x');
        await client.removeObject(bucket, 'key');
      }
    }
    const { db, fullRun } = await fixture.delivered(bucket, { RECONCILER_EVENTS: 'created,removed' });
    return () =>
      db
        .query('TRUNCATE reconciler.ledger, reconciler.gap, reconciler.outbox')
        .then(() => fullRun(versions, {}, versions));
  }
  const usual = await repairOf(sized(200, 2));
  yield growth(
    'repair of 800 versions of one key, half of them delete markers, against 200',
    await repairOf(sized(800, 4)),
    usual,
    6,
  );
  yield growth('the same of 2,000 against 200', await repairOf(sized(2000, 6)), usual);
}

const HISTORY_BEGINS = Date.UTC(2025, 0);
const sequencerAt = (step: number) => (BigInt(HISTORY_BEGINS + step) * 1_000_000n).toString(16).toUpperCase();

/** The same bytes, written and removed in turn. */
async function hotKey(fixture: Fixture, length: number) {
  const bucket = await fixture.minio.createBucket();
  await fixture.minio.client.putObject(bucket, 'key', 'x');
  const file = join(temporaryDirectory(), 'history.jsonl');
  const lines = Array.from({ length }, (_, step) => {
    const eventName = step % 2 ? 's3:ObjectCreated:Put' : 's3:ObjectRemoved:Delete';
    const eventTime = new Date(HISTORY_BEGINS + step).toISOString();
    return JSON.stringify(
      minioRecord(bucket, 'key', { eventName, eventTime, object: { sequencer: sequencerAt(step) } }),
    );
  });
  writeFileSync(file, lines.join('\n'));
  const { db, cli, settle } = await fixture.pipeline({ S3_BUCKET: bucket, RECONCILER_EVENTS: 'created,removed' });
  const pool = await openDatabase({ databaseUrl: db.url });
  const write = { key: 'key', versionId: '', kind: 'created', etag: 'A', writtenAt: HISTORY_BEGINS, current: true };
  const writes = Array.from({ length: 500 }, (_, step) => ({ ...write, writtenAt: HISTORY_BEGINS + step }));
  const events = lines.map((_, step) => ({
    ...write,
    etag: step < length - 1 ? 'A' : 'B',
    sequencer: sequencerAt(step + 1),
    eventTime: 0,
    fromListing: false,
  }));
  return {
    record: () =>
      db
        .query('TRUNCATE reconciler.ledger')
        .then(settle)
        .then(() => cli(['record', file])),
    sequencers: () =>
      secondsOf(() =>
        highestSequencers(pool, 1, writes, {
          unversionedOnly: false,
          since: () => 0,
          until: ({ writtenAt }) => writtenAt,
        }),
      ),
    cover: () => secondsOf(async () => assert.equal(isCovered(write, events, 'minio'), false)),
    async prune() {
      await cli([
        'baseline',
        '--from',
        '2020-01-01',
        '--to',
        'now',
        '--reason',
        'to free all but the last row',
        '--yes',
      ]);
      await cli(['reconcile', '--full', '--grace', '0s']);
      const measured = await cli(['prune', '--dry-run', '--json', '--set', 'keepLedger=0s']);
      assert.ok(JSON.parse(measured.stdout).pipelines[0].ledgerRows >= 0.99 * length);
      return measured;
    },
  };
}

export async function* history(fixture: Fixture): AsyncGenerator<Result> {
  const large = await hotKey(fixture, sized(200_000, 400));
  const small = await hotKey(fixture, sized(20_000, 200));
  const works = {
    record: 'record',
    sequencers: 'the sequencers of 500 writes',
    cover: 'the cover rule',
    prune: 'prune',
  };
  for (const [name, work] of Object.entries(works))
    yield growth(`${work}, for a key with 200,000 events against 20,000`, large[name], small[name]);
}

export async function* routing(): AsyncGenerator<Result> {
  function routingAmong(length: number): Side {
    const pipelines = Array.from({ length }, (_, n) => ({
      bucket: `b${n % 2 ? n : ''}`,
      prefix: `${padded(n)}/`,
      suffix: '',
    }));
    const message = JSON.stringify(minioRecord('b', '0100/key'));
    return () =>
      secondsOf(async () => {
        for (let n = 0; n < sized(50_000, 10); n++)
          assert.equal(routeMessage(message, pipelines, 'all').routed.length, 1);
      });
  }
  yield growth('routing 50,000 events among 2,000 pipelines against 200', routingAmong(2000), routingAmong(200), 1.5);
}

/** A database of 0.1.0, in which one write in a hundred was lost. */
async function released(fixture: Fixture, rows: number) {
  const db = await fixture.postgres.createDatabase();
  const files = readdirSync('sql').sort().slice(0, 6);
  await db.query(`CREATE SCHEMA reconciler;
    CREATE TABLE reconciler.migration (version integer PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now());
    INSERT INTO reconciler.migration SELECT generate_series(1, 6);
    ${files.map((file) => readProjectFile(`sql/${file}`)).join(';')};
    INSERT INTO reconciler.pipeline (name, bucket, prefix, suffix, events, confirm, mode, max_interval, full_every)
    VALUES ('data', 'data', '', '', '{created}', 'sink', 'repair', '15 minutes', '1 day');
    INSERT INTO reconciler.ledger (pipeline_id, key, version_id, etag, sequencer, kind, event_time, from_listing, source)
    SELECT 1, 'key-' || lpad(n::text, 9, '0'), '', md5(n::text), to_hex(n), 'created', now(), false, 'sink' FROM generate_series(1, ${rows}) n;
    INSERT INTO reconciler.gap (pipeline_id, key, version_id, kind, etag, written_at, origin, state, detection_latency, latency_is_bound, max_interval, message)
    SELECT 1, 'key-' || n, '', 'created', '', now(), 'scheduled', 'repaired', '3 minutes', false, '15 minutes', repeat(md5(n::text), 30)
    FROM generate_series(1, ${rows / 100}) n`);
  await db.query('CHECKPOINT');
  return db;
}

export async function* upgrade(fixture: Fixture): AsyncGenerator<Result> {
  for (const rows of sized([1_000_000, 10_000_000], [1000])) {
    const db = await released(fixture, rows);
    let [isMigrated, longest] = [false, 0];
    const migrating = measure(() => start(['migrate'], { env: { DATABASE_URL: db.url } })).finally(() => {
      isMigrated = true;
    });
    for (let n = 0; !isMigrated; n++, await sleep(5)) {
      const record = () => db.query("SELECT reconciler.record_delivery('data', $1)", [minioRecord('data', `new-${n}`)]);
      longest = Math.max(longest, (await secondsOf(record)).seconds);
    }
    await migrating;
    await db.drop();
    const work = `the longest wait of a writer in the upgrade from 0.1.0, with ${rows.toLocaleString('en-US')} ledger rows`;
    yield { work, figure: `${longest.toFixed(2)} s`, target: 'at most 5 s', met: longest <= 5 };
  }
}
