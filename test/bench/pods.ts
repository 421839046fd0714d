import assert from 'node:assert/strict';
import { startSyntheticStore } from '../harness/synthetic-store.js';
import type { Fixture } from './fixture.js';
import { inPairs, type Result, sized } from './measure.js';
import { objectsIn, padded } from './seed.js';

/** With one range at a time in each pod, the wait for the store is the limit, and not the cores that all share. */
export async function* pods(fixture: Fixture): AsyncGenerator<Result> {
  const { cli, db } = await fixture.delivered('days-365');
  const { url, listings } = await fixture.proxy(80);
  const run = (amount: number) => async () => {
    listings.length = 0;
    const pod = () =>
      cli(['reconcile', '--full', '--grace', '0s'], { S3_ENDPOINT: url, RECONCILER_LIST_CONCURRENCY: '1' });
    const seconds = Math.max(...(await Promise.all(Array.from({ length: amount }, pod))).map((each) => each.seconds));
    const pages = listings.filter((request) => request.includes('max-keys=1000'));
    assert.equal(new Set(pages).size, pages.length, 'a page was listed twice');
    assert.deepEqual(await db.query('SELECT checked::int FROM reconciler.runs ORDER BY id DESC LIMIT 1'), [
      { checked: objectsIn('days-365') },
    ]);
    return { seconds };
  };
  // A tiny run would be over before a second pod could join it.
  const { ratio, figure } = await inPairs(run(1), run(sized(4, 1)), 1);
  yield {
    work: '1 pod against 4, 365,000 objects at 80 ms, no page twice',
    figure,
    target: 'at least 3×',
    met: ratio >= 3,
  };
}

/** All of its keys are older than coverage. */
export async function* synthetic(fixture: Fixture): AsyncGenerator<Result> {
  const length = sized(10_000_000, 3000);
  const at = (index: number) => `folder-${padded(Math.floor(index / 1000))}/object-${padded(index % 1000)}.json`;
  const store = await startSyntheticStore({ length, at });
  const { url } = await fixture.proxy(80, store.endpoint);
  const { cli } = await fixture.pipeline({
    S3_BUCKET: store.bucket,
    S3_ENDPOINT: url,
    RECONCILER_LIST_CONCURRENCY: '32',
  });
  await cli(['reconcile']);
  const { seconds, peakMiB, stdout } = await cli(['reconcile', '--json']);
  assert.equal(JSON.parse(stdout).pipelines[0].listed, length);
  await store.gateway.stop();
  const work = 'a run over 10,000,000 keys on a synthetic server, 80 ms, listConcurrency 32';
  yield { work, figure: `${seconds.toFixed(1)} s, ${peakMiB.toFixed(0)} MiB` };
}
