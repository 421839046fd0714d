import { once } from 'node:events';
import { describe, type TestContext, test } from 'vitest';
import { accept, readBuild, Target } from '../../lib/standard/capacity/rehearsal/sandbox.js';
import { RELEASES } from '../../lib/standard/releases.js';
import { type MinioOptions, startMinio, WEBHOOK_ID, type Webhook } from '../services/minio.js';
import { findProgram } from '../services/programs.js';
import { waitFor } from '../services/wait.js';

const SYNCHRONOUS = { MINIO_API_SYNC_EVENTS: 'on' };

// What the audit claims to know of each release, shown on that release, unless it says that it only read the source.
describe.for([...RELEASES].filter(([, { fromSource }]) => !fromSource))('%s', { concurrent: true }, ([name, known]) => {
  const release = name.slice('RELEASE.'.length, name.indexOf('T')).replaceAll('-', '.');

  async function serve({ onTestFinished }: TestContext, queue: Partial<Webhook>, env?: MinioOptions['env']) {
    const target = new Target();
    const webhook = { endpoint: await target.listen(), ...queue };
    const minio = await startMinio({ release, webhook, env: { MINIO_PROMETHEUS_AUTH_TYPE: 'public', ...env } });
    onTestFinished(() => minio.stop().then(() => target.close()));
    const bucket = await minio.createBucket();
    await minio.subscribe(bucket);
    return {
      minio,
      target,
      bucket,
      put: (key: string) => minio.client.putObject(bucket, key, key),
      delivered: () => [...target.delivered.keys()],
      queueReaches: (length: number) => waitFor(() => minio.queuedEvents() === length),
      // The first scrape of a process is never cached.
      metrics: async () => (await fetch(`${minio.endpoint}/minio/v2/metrics/cluster`)).text(),
    };
  }

  test('gives up on an answer after the timeout, and sends the event again', async (context) => {
    const { target, put, delivered } = await serve(context, { queueDir: true });
    let waitedMs = 0;
    target.answer = async (_key, response) => {
      target.answer = accept;
      const start = performance.now();
      await once(response, 'close');
      waitedMs = performance.now() - start;
      return 500;
    };
    await put('slow');
    await waitFor(() => delivered().length === 1 && waitedMs, { timeout: 150_000 });
    context.expect(Math.abs(waitedMs - known.timeoutMs)).toBeLessThan(5000);
  });

  test('is the build on record', async ({ expect }) => {
    const build = await readBuild(await findProgram('minio', { version: release }));
    expect(build).toEqual({ release: name, commit: known.commit });
  });

  test('takes any 2xx, retries all else at its interval, and holds up later events', async (context) => {
    const { expect } = context;
    const { target, put, delivered, queueReaches, metrics } = await serve(context, { queueDir: true }, SYNCHRONOUS);
    const [least = 0, most = 0] = known.success.split('-').map(Number);
    const refusals = [most + 1, 400, 403, 404, 429, 500, 503];
    const successes = [least, 201, 202, 204, most].map(String);
    const attempts: { key: string; at: number }[] = [];
    target.answer = (key) => {
      attempts.push({ key, at: performance.now() });
      return key === 'refused' ? (refusals[attempts.length - 1] ?? 200) : Number(key);
    };
    for (const key of ['refused', ...successes]) await put(key);
    await waitFor(() => delivered().length === 6);
    await queueReaches(0);

    expect(attempts.map(({ key }) => key)).toEqual([...refusals.map(() => 'refused'), 'refused', ...successes]);
    const meanInterval = (attempts[refusals.length].at - attempts[2].at) / (refusals.length - 2);
    expect(Math.abs(meanInterval - known.retryIntervalMs)).toBeLessThan(900);
    expect(await metrics()).not.toMatch(/^minio_notify_\w*(failed|errors)\S* [1-9]/m);
  });

  test.for(['off', 'on'])(
    'drops the newest at the limit, and keeps the rest over a kill (sync %s)',
    async (sync, context) => {
      const { expect } = context;
      const served = await serve(context, { queueLimit: 3 }, { MINIO_API_SYNC_EVENTS: sync });
      const { minio, target, put, delivered, queueReaches } = served;
      target.answer = 'down';
      for (const key of ['a', 'b', 'c']) await put(key);
      await queueReaches(3);
      for (const key of ['d', 'e']) await put(key);
      await waitFor(() => /maximum store limit reached/.test(minio.output()));

      if (sync === 'on') {
        const metrics = await served.metrics();
        expect(metrics).toMatch(/^minio_notify_target_queue_length\S* 3$/m);
        expect(/^minio_notify_\w*(failed|errors|skipped)\S* 2$/m.test(metrics)).toBe(known.countsLosses);
        expect(/^# HELP minio_notify_events_errors_total .*deprecated/m.test(metrics)).toBe(known.countsLosses);
      }
      await minio.kill();
      await minio.restart();
      target.answer = accept;
      await queueReaches(0);
      expect(delivered().sort()).toEqual(['a', 'b', 'c']);
    },
  );

  test('reads the whole backlog on start, unless it is known to cut it at the limit', async (context) => {
    const { minio, target, put, metrics } = await serve(context, { queueLimit: 5 }, SYNCHRONOUS);
    target.answer = 'down';
    for (const key of 'abcde') await put(key);
    await minio.restart({ [`MINIO_NOTIFY_WEBHOOK_QUEUE_LIMIT_${WEBHOOK_ID}`]: '2' });
    const length = /^minio_notify_target_queue_length\S* (\d+)$/m.exec(await metrics())?.[1];
    context.expect([length, minio.queuedEvents()]).toEqual([known.truncatesOnStart ? '2' : '5', 5]);
  });

  test('loses an event to a redirect, and sends none for a replica', async (context) => {
    const { minio, bucket, target, put, delivered, queueReaches } = await serve(
      context,
      { queueDir: true },
      SYNCHRONOUS,
    );
    const requests: string[] = [];
    target.answer = (key, response) => {
      requests.push(`${response.req.method} ${key}`);
      response.setHeader('location', '/elsewhere');
      return key.startsWith('30') ? Number(key) : 200;
    };
    const headers = { 'x-minio-source-replication-request': 'true' };
    const replica = await fetch(await minio.client.presignedPutObject(bucket, 'replica'), { method: 'PUT', headers });
    context.expect(replica.status).toBe(200);
    for (const key of ['301', '302', '303', 'last']) await put(key);
    await waitFor(() => delivered().length > 0);
    await queueReaches(0);
    context.expect(requests).toEqual(['POST 301', 'GET ', 'POST 302', 'GET ', 'POST 303', 'GET ', 'POST last']);
  });

  test('without queue_dir: one attempt, a write waits only in synchronous mode, and a kill loses what waits', async (context) => {
    const { minio, target, put, delivered } = await serve(context, {});
    const steps: string[] = [];
    target.answer = async (key, response) => {
      steps.push(`sent ${key}`);
      if (key === 'waiting') await once(response, 'close');
      return key === 'taken' ? 200 : 500;
    };
    // This write returns although the target never answers.
    await put('waiting');
    await waitFor(() => steps.length === 1);
    await minio.kill();
    await minio.restart(SYNCHRONOUS);
    for (const key of ['refused', 'taken']) await put(key).then(() => steps.push(`wrote ${key}`));
    context.expect(steps).toEqual(['sent waiting', 'sent refused', 'wrote refused', 'sent taken', 'wrote taken']);
    context.expect(delivered()).toEqual(['taken']);
  });
});
