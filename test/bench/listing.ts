import assert from 'node:assert/strict';
import { startProcess, temporaryDirectory } from '../services/process.js';
import { findProgram } from '../services/programs.js';
import { inPairs, measure, type Result } from './measure.js';
import type { Stage } from './stage.js';

const OBJECTS = 100_000;
const DELAY_MS = 80;

async function rcloneListing({ minio }: Stage, endpoint: string, bucket: string) {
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
    assert.equal(measured.stdout.trimEnd().split('\n').length, OBJECTS);
    return measured;
  };
}

export async function* rclone(stage: Stage): AsyncGenerator<Result> {
  const { fullRun, db } = await stage.delivered('folders-100k');
  const far = (await stage.proxy(DELAY_MS)).url;
  for (const [work, endpoint, limit] of [
    ['full run of 100,000 objects, against rclone', stage.minio.endpoint, 0.7],
    [`the same, ${DELAY_MS} ms added to each request`, far, 0.35],
  ] as const) {
    const peer = await rcloneListing(stage, endpoint, 'folders-100k');
    const { ratio, figure } = await inPairs(() => fullRun(OBJECTS, { S3_ENDPOINT: endpoint }), peer);
    yield { work, figure, target: `at most ${limit}×`, met: ratio <= limit };
  }
  await db.query('DELETE FROM reconciler.split_point');
  const { seconds } = await fullRun(OBJECTS, { S3_ENDPOINT: far });
  yield { work: 'the same, as a first run that has no split points', figure: `${seconds.toFixed(2)} s` };
}

export async function* flat(stage: Stage): AsyncGenerator<Result> {
  const { fullRun } = await stage.delivered('flat-100k');
  const withRanges = (amount: number) => () => fullRun(OBJECTS, { RECONCILER_LIST_CONCURRENCY: String(amount) });
  const { figure } = await inPairs(withRanges(32), withRanges(1));
  yield { work: '100,000 objects in one directory, listConcurrency 32 against 1', figure };
}

export async function* million(stage: Stage): AsyncGenerator<Result> {
  const [large, small] = [await stage.delivered('folders-1m'), await stage.delivered('folders-100k')];
  const { ratio, figure, own, other } = await inPairs(
    () => large.fullRun(10 * OBJECTS),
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

export async function* ledger(stage: Stage): AsyncGenerator<Result> {
  const settings = { RECONCILER_PREFIX: 'folder-00' };
  const [large, small] = [await stage.delivered('folders-1m', settings), await stage.delivered('folders-1m', settings)];
  await large.db.query(`
    INSERT INTO reconciler.ledger (pipeline_id, key, version_id, etag, sequencer, kind, event_time, from_listing, source)
    SELECT pipeline_id, 'other-' || copy || '/' || key, version_id, etag, sequencer, kind, event_time, from_listing, source
    FROM generate_series(101, 199) copy, reconciler.ledger`);
  await large.settle();
  const { ratio, figure } = await inPairs(
    () => large.fullRun(OBJECTS),
    () => small.fullRun(OBJECTS),
  );
  yield { work: 'a ledger of 10,000,000 rows against 100,000', figure, target: 'at most 1.3×', met: ratio <= 1.3 };
  await large.db.drop();
}

export async function* dates(stage: Stage): AsyncGenerator<Result> {
  const { fullRun, cli } = await stage.delivered('days-365', { RECONCILER_PREFIX: 'events/{yyyy}/{MM}/{dd}/' });
  const { url, listings } = await stage.proxy(0);
  await fullRun(365_000);
  await fullRun(365_000, { S3_ENDPOINT: url });
  const full = listings.splice(0).length;
  await cli(['reconcile'], { S3_ENDPOINT: url });
  const share = (100 * listings.length) / full;
  const figure = `${share.toFixed(1)}%: ${listings.length} against ${full}`;
  yield { work: 'LIST calls of a windowed run, against all 365 days', figure, target: 'at most 2%', met: share <= 2 };
}
