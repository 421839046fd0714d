import assert from 'node:assert/strict';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { get, request } from 'node:http';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import pLimit from 'p-limit';
import { buildRelease } from '../deploy/releases.js';
import { start } from '../services/binary.js';
import { startGarage } from '../services/garage.js';
import type { Store } from '../services/minio.js';
import { startProcess, temporaryDirectory } from '../services/process.js';
import { findProgram } from '../services/programs.js';
import type { Fixture } from './fixture.js';
import { IS_TINY, inPairs, measure, type Result, secondsOf, sized } from './measure.js';
import { BUCKETS, keysOf, objectsIn, seed } from './seed.js';

const OBJECTS = objectsIn('folders-100k');
const DELAY_MS = 80;

export async function rcloneListing({ minio }: { minio: Store }, endpoint: string, bucket: string) {
  const program = await findProgram('rclone');
  const env = {
    HOME: temporaryDirectory('rclone'),
    RCLONE_S3_PROVIDER: 'Minio',
    RCLONE_S3_LIST_VERSION: '2',
    RCLONE_S3_ENDPOINT: endpoint,
    RCLONE_S3_ACCESS_KEY_ID: minio.accessKey,
    RCLONE_S3_SECRET_ACCESS_KEY: minio.secretKey,
  };
  const args = ['lsf', '-R', '--fast-list', '--files-only', '--use-server-modtime', '--format', 'pst', `:s3:${bucket}`];
  return async () => {
    const measured = await measure(() => startProcess(program, args, { env }));
    assert.equal(measured.stdout.trimEnd().split('\n').length, objectsIn(bucket));
    return measured;
  };
}

/** From a process that is running already. */
function bareListing({ minio }: Fixture) {
  async function page(prefix: string) {
    const url = await minio.client.presignedUrl('GET', 'folders-100k', '', 60, { 'list-type': '2', prefix });
    const [reply] = await once(get(url), 'response');
    assert.equal(reply.statusCode, 200);
    await once(reply.resume(), 'end');
  }
  return secondsOf(() => pLimit(8).map(BUCKETS['folders-100k'], page));
}

export async function* rclone(fixture: Fixture): AsyncGenerator<Result> {
  const { fullRun, db } = await fixture.delivered('folders-100k');
  const [near, far] = [fixture.minio.endpoint, (await fixture.proxy(DELAY_MS)).url];
  const nothing = () => fullRun(0, { RECONCILER_NAME: 'nothing', RECONCILER_PREFIX: 'nothing/' });
  const startUp = (await inPairs(nothing, nothing)).own.cpuSeconds;

  for (const [work, run, endpoint, limit, cpuLimit] of [
    ['full run of 100,000 objects', () => fullRun(OBJECTS), near, 0.9, 15],
    [`full run with ${DELAY_MS} ms added to each request`, () => fullRun(OBJECTS, { S3_ENDPOINT: far }), far, 0.45],
  ] as const) {
    const { ratio, figure, own } = await inPairs(run, await rcloneListing(fixture, endpoint, 'folders-100k'));
    yield { work: `${work}, against rclone`, figure, target: `at most ${limit}×`, met: ratio <= limit };
    if (!cpuLimit) continue;
    const micros = ((own.cpuSeconds - startUp) * 1e6) / OBJECTS;
    const cpu = `${micros.toFixed(1)} µs, after ${startUp.toFixed(2)} s to start`;
    yield {
      work: "the job's CPU for each object",
      figure: cpu,
      target: `at most ${cpuLimit} µs`,
      met: micros <= cpuLimit,
    };
  }
  const { figure } = await inPairs(() => bareListing(fixture), await rcloneListing(fixture, near, 'folders-100k'));
  yield { work: "MinIO's own limit: its pages fetched and not read, against rclone", figure };
  await db.query('DELETE FROM reconciler.split_point');
  const { seconds } = await fullRun(OBJECTS, { S3_ENDPOINT: far });
  yield { work: `a first run at ${DELAY_MS} ms, which has no split points`, figure: `${seconds.toFixed(2)} s` };
}

export async function* released(fixture: Fixture): AsyncGenerator<Result> {
  // A tiny run needs no git history.
  const startOld = IS_TINY ? start : await buildRelease('0.2.0');
  const far = { S3_ENDPOINT: (await fixture.proxy(DELAY_MS)).url };
  const [now, before] = [
    await fixture.delivered('folders-100k'),
    await fixture.delivered('folders-100k', {}, startOld),
  ];
  for (const [work, more] of [
    ['full run of 100,000 objects', {}],
    [`the same with ${DELAY_MS} ms added to each request`, far],
  ] as const) {
    const { ratio, figure } = await inPairs(
      () => now.fullRun(OBJECTS, more),
      () => before.fullRun(OBJECTS, more),
      9,
    );
    // Two runs of one build differ by this much.
    yield { work: `${work}, against 0.2.0`, figure, target: 'at most 1.05×', met: ratio <= 1.05 };
  }
  const million = [await fixture.delivered('folders-1m'), await fixture.delivered('folders-1m', {}, startOld)];
  const [ours, theirs] = million.map((each) => () => each.fullRun(objectsIn('folders-1m')));
  const { own, other } = await inPairs(ours, theirs, 2);
  yield {
    work: 'memory of a full run of 1,000,000 objects, against 0.2.0',
    figure: `${own.peakMiB} MiB against ${other.peakMiB} MiB`,
    // The peaks of one build differ by more than this, with the timing of its garbage collection.
    target: 'at most 1.1×',
    met: own.peakMiB <= 1.1 * other.peakMiB,
  };
}

export async function* garage(fixture: Fixture): AsyncGenerator<Result> {
  const bucket = 'folders-100k';
  const store = await startGarage();
  await store.createBucket(bucket);
  const put = async (key: string) => {
    const url = await store.client.presignedPutObject(bucket, key);
    const [response] = await once(request(url, { method: 'PUT' }).end('x'), 'response');
    const body = await text(response);
    assert.equal(response.statusCode, 200, `PUT ${key}: ${body}`);
  };
  await pLimit(8).map(BUCKETS[bucket].flatMap(keysOf), put);
  // Objects of the last second would not be older than the pipeline, and so not be taken into its ledger.
  await sleep(2500);
  const { fullRun, fillLedger } = await fixture.pipeline({ ...store.env, S3_BUCKET: bucket });
  await fillLedger();
  const { url } = await fixture.proxy(DELAY_MS, store.endpoint);
  const listing = await rcloneListing({ minio: store }, url, bucket);
  const { ratio, figure } = await inPairs(() => fullRun(OBJECTS, { S3_ENDPOINT: url }), listing, 3);
  await store.stop();
  yield {
    work: `full run on Garage at ${DELAY_MS} ms, against rclone`,
    figure,
    target: 'at most 0.5×',
    met: ratio <= 0.5,
  };
}

export async function* removals(fixture: Fixture): AsyncGenerator<Result> {
  const on = await fixture.delivered('folders-100k', { RECONCILER_EVENTS: 'created,removed' });
  const off = await fixture.delivered('folders-100k');
  const { ratio, figure } = await inPairs(
    () => on.fullRun(OBJECTS),
    () => off.fullRun(OBJECTS),
  );
  yield { work: 'full run with removals on, against off', figure, target: 'at most 1.3×', met: ratio <= 1.3 };
}

export async function* older(fixture: Fixture): AsyncGenerator<Result> {
  const delivered = await fixture.delivered('folders-100k');
  const { fullRun, db, settle } = await fixture.pipeline({ S3_BUCKET: 'folders-100k' });
  await fullRun(0).then(settle);
  const { ratio, figure } = await inPairs(
    () => fullRun(0),
    () => delivered.fullRun(OBJECTS),
  );
  yield {
    work: 'objects older than coverage, against objects in the ledger',
    figure,
    target: 'at most 1.05×',
    met: ratio <= 1.05,
  };
  const [{ bytes }] = await db.query("SELECT pg_total_relation_size('reconciler.preexisting') AS bytes");
  const each = Number(bytes) / OBJECTS;
  yield {
    work: 'what the first listing stores of each',
    figure: `${each.toFixed(1)} bytes`,
    target: 'at most 40',
    met: each <= 40,
  };
}

export async function* pipelines(fixture: Fixture): AsyncGenerator<Result> {
  const entries = BUCKETS['folders-1m']
    .slice(0, 200)
    .map((prefix) => ({ name: prefix.slice(0, -1), prefix: `${prefix}object-000` }));
  const file = join(temporaryDirectory(), 'config.yaml');
  writeFileSync(file, JSON.stringify({ pipelines: entries }));
  await seed(fixture.minio, 'folders-1m', BUCKETS['folders-1m']);
  const { cli } = await fixture.pipeline({ S3_BUCKET: 'folders-1m', RECONCILER_CONFIG: file });
  async function turn() {
    const measured = await cli(['reconcile', '--json']);
    assert.deepEqual(
      JSON.parse(measured.stdout).pipelines.map(({ listed }) => listed),
      Array(entries.length).fill(10),
    );
    return measured;
  }
  const { seconds, peakMiB } = (await inPairs(turn, async () => ({ seconds: 1 }), 3)).own;
  const figure = `${seconds.toFixed(1)} s, ${peakMiB} MiB`;
  yield {
    work: 'a turn over 200 pipelines of 10 objects',
    figure,
    target: 'at most 10 s and 256 MiB',
    met: seconds <= 10 && peakMiB <= 256,
  };
}

export async function* flat(fixture: Fixture): AsyncGenerator<Result> {
  const { fullRun } = await fixture.delivered('flat-100k');
  const withRanges = (amount: number) => () => fullRun(OBJECTS, { RECONCILER_LIST_CONCURRENCY: String(amount) });
  const { figure } = await inPairs(withRanges(32), withRanges(1));
  yield { work: '100,000 objects in one directory, listConcurrency 32 against 1', figure };
}

export async function* million(fixture: Fixture): AsyncGenerator<Result> {
  const [large, small] = [await fixture.delivered('folders-1m'), await fixture.delivered('folders-100k')];
  const { ratio, figure, own, other } = await inPairs(
    () => large.fullRun(objectsIn('folders-1m')),
    () => small.fullRun(OBJECTS),
    3,
  );
  yield { work: '1,000,000 objects against 100,000', figure, target: 'at most 11×', met: ratio <= 11 };
  const memory = `${own.peakMiB} MiB and ${other.peakMiB} MiB`;
  yield {
    work: 'their memory',
    figure: memory,
    target: 'at most 200 MiB',
    met: Math.max(own.peakMiB, other.peakMiB) <= 200,
  };

  const [{ bytes }] = await large.db.query("SELECT pg_total_relation_size('reconciler.ledger') / 1e6 AS bytes");
  yield { work: 'ledger bytes for each object, freshly packed', figure: Number(bytes).toFixed(0) };
  const prune = await large.cli(['prune', '--set', 'keepLedger=0s']);
  for (const [name, { seconds, peakMiB }] of Object.entries({ baseline: large.baseline, prune }))
    yield { work: `${name} of 1,000,000 objects`, figure: `${seconds.toFixed(1)} s, ${peakMiB.toFixed(0)} MiB` };
}

export async function* ledger(fixture: Fixture): AsyncGenerator<Result> {
  const settings = { RECONCILER_PREFIX: 'folder-00' };
  const objects = sized(OBJECTS, objectsIn('folders-1m'));
  const [large, small] = [
    await fixture.delivered('folders-1m', settings),
    await fixture.delivered('folders-1m', settings),
  ];
  await large.db.query(`
    INSERT INTO reconciler.ledger (pipeline_id, key, version_id, etag, sequencer, kind, event_time, from_listing, source)
    SELECT pipeline_id, 'other-' || copy || '/' || key, version_id, etag, sequencer, kind, event_time, from_listing, source
    FROM generate_series(101, ${sized(199, 102)}) copy, reconciler.ledger`);
  await large.settle();
  const { ratio, figure } = await inPairs(
    () => large.fullRun(objects),
    () => small.fullRun(objects),
  );
  yield { work: 'a ledger of 10,000,000 rows against 100,000', figure, target: 'at most 1.3×', met: ratio <= 1.3 };
  await large.db.drop();
}

export async function* dates(fixture: Fixture): AsyncGenerator<Result> {
  const { fullRun, cli } = await fixture.delivered('days-365', { RECONCILER_PREFIX: 'events/{yyyy}/{MM}/{dd}/' });
  const { url, listings } = await fixture.proxy(0);
  await fullRun(objectsIn('days-365'));
  await fullRun(objectsIn('days-365'), { S3_ENDPOINT: url });
  const full = listings.splice(0).length;
  await cli(['reconcile'], { S3_ENDPOINT: url });
  const share = (100 * listings.length) / full;
  const figure = `${share.toFixed(1)}%: ${listings.length} against ${full}`;
  yield { work: 'LIST calls of a windowed run, against all 365 days', figure, target: 'at most 2%', met: share <= 2 };
}
