import pLimit from 'p-limit';
import { expect, onTestFinished, test } from 'vitest';
import { type CliFixture, useCliFixtures } from '../harness/cli-fixture.js';
import { DATABASE_ONLY, printedCommand, putAt } from '../harness/on-call.js';
import { awsError, startGateway } from '../services/gateway.js';

const cliFixture = useCliFixtures();
const OLD = ['old/1', 'old/2', 'old/3', 'old/4', 'old/5'];

async function withOldObjects(env = {}) {
  const fixture = await cliFixture({ env });
  await Promise.all(OLD.map((key) => putAt(fixture, key, '2020-01-01T00:00:00Z')));
  return fixture;
}

/** A backfill that has sent its first event, and would take hours over the next. */
async function crawling({ launch, queue }: CliFixture, ...args: string[]) {
  const child = launch(['backfill', '--yes', '--rate', '0.0001', ...args]);
  await child.waitUntil(async () => (await queue.keys()).length === 1);
  return child;
}

test.each([[[]], [['--force']]])('after Ctrl-C, the printed command sends the rest, once: %j', async (flags) => {
  const fixture = await withOldObjects();
  const child = await crawling(fixture, ...flags);
  child.signal('SIGINT');
  const { code, stdout } = await child.exited;
  expect({ code, stdout }).toEqual({
    code: 1,
    stdout: expect.stringContaining('STOPPED before its end, with 1 event'),
  });

  const resumed = await fixture.cli([...printedCommand(stdout, '--resume'), '--rate', '1000']);
  expect(resumed).toMatchObject({ code: 0, stdout: expect.stringContaining('is done, with 5 events sent') });
  expect((await fixture.queue.keys()).sort()).toEqual(OLD);
});

test('a slow backfill delays no scheduled repair, and one that was killed is shown and resumed', async () => {
  const fixture = await withOldObjects({ RECONCILER_LEASE: '2s' });
  await fixture.put('recent');
  const child = await crawling(fixture);
  expect(await fixture.reconcile()).toMatchObject({ code: 0, sent: 1 });
  expect(await fixture.queue.keys()).toEqual(['old/1', 'recent']);

  await child.kill();
  await expect.poll(() => fixture.db.query('SELECT FROM reconciler.lease WHERE expires_at > now()')).toEqual([]);
  const resume = printedCommand((await fixture.cli(['status'])).stdout, '--resume');
  expect(printedCommand(child.stderr(), '--resume')).toEqual(resume);
  expect(await fixture.cli([...resume, '--rate', '1000'])).toMatchObject({ code: 0 });
  expect(new Set(await fixture.queue.keys())).toEqual(new Set([...OLD, 'recent']));
});

test('cancelling deletes the unsent gaps, so that a run finds those writes as its own', async () => {
  const fixture = await cliFixture();
  // One after another, since the oldest write is sent first.
  for (const key of ['a', 'b', 'c']) await fixture.put(key);
  const child = await crawling(fixture);
  child.signal('SIGTERM');
  const cancel = printedCommand((await child.exited).stdout, '--cancel');
  expect((await fixture.cli(cancel, DATABASE_ONLY)).stdout).toContain('1 event sent and 2 unsent gaps deleted');
  expect(await fixture.reconcile()).toMatchObject({ code: 0, gaps: 2, sent: 2 });
  expect((await fixture.gaps()).map(({ origin }) => origin)).toEqual(['backfill', 'scheduled', 'scheduled']);
});

test('it leaves half of maxUnconfirmed to scheduled repairs, goes on as the consumer records, and can be cancelled', async () => {
  const fixture = await withOldObjects({ RECONCILER_CONFIRM: 'consumer', RECONCILER_MAX_UNCONFIRMED: '4' });
  const { launch, queue, db, bucket } = fixture;
  const child = launch(['backfill', '--yes']);
  await child.waitForOutput(/2 of 5 \(40%\), waiting for the consumer/);
  await db.query('SELECT reconciler.record_delivery($1, $2)', [bucket, (await queue.records())[0]]);
  await child.waitUntil(async () => (await db.query("SELECT FROM reconciler.gaps WHERE state = 'open'")).length === 2);
  await fixture.put('recent');
  expect(await fixture.reconcile()).toMatchObject({ code: 0, sent: 1 });

  await fixture.cli(printedCommand(child.stderr(), '--cancel'));
  expect(await child.exited).toMatchObject({ code: 1, stdout: expect.stringContaining('was cancelled') });
  expect(await queue.keys()).toHaveLength(4);
});

test('an outage of the sink stops it resumably, and a refused message does not', async () => {
  const fixture = await withOldObjects();
  const gateway = await startGateway(fixture.sqs.endpoint);
  onTestFinished(gateway.stop);
  const env = { QUEUE_URL: fixture.queue.url.replace(fixture.sqs.endpoint, gateway.url), RECONCILER_SINK_RETRIES: '0' };
  gateway.behave(() => awsError('ServiceUnavailable', 503));
  const stopped = await fixture.cli(['backfill', '--yes'], env);
  expect(stopped.code).toBe(1);

  gateway.behave(({ body }, forward) => (body.includes('old/2') ? awsError('InvalidMessageContents') : forward()));
  const resumed = await fixture.cli([...printedCommand(stopped.stdout, '--resume'), '--rate', '4'], env);
  expect(resumed).toMatchObject({ code: 1, stdout: expect.stringContaining('INCOMPLETE, with 4 events sent') });
  expect(await fixture.reconcile()).toMatchObject({ code: 0, sent: 1 });
  expect((await fixture.queue.keys()).sort()).toEqual(OLD);
});

test("it resumes at the page where it stopped, and a key's versions keep their order across pages", async () => {
  const fixture = await cliFixture({ versioned: true });
  const { put, cli, db, queue } = fixture;
  await pLimit(16).map(Array.from({ length: 995 }), (_, n) => put(`filler/${n}`));
  const versions = [];
  for (let n = 0; n < 15; n++) versions.push((await put('z.csv', String(n))).versionId);
  const env = { RECONCILER_SUFFIX: '.csv' };

  const child = await crawling({ ...fixture, launch: (args) => fixture.launch(args, env) });
  child.signal('SIGINT');
  const resume = printedCommand((await child.exited).stdout, '--resume');
  // Gaps that waited their turn for hours would make the pipeline unhealthy.
  expect(await fixture.gaps()).toHaveLength(10);
  expect(await cli([...resume, '--rate', '1000'], env)).toMatchObject({ code: 0 });
  expect((await queue.records()).map(({ s3 }) => s3.object.versionId)).toEqual(versions);
  expect(await db.query('SELECT listed::integer FROM reconciler.runs')).toEqual([{ listed: 1010 }]);
});
