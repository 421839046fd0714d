import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { startMonitor } from '../harness/monitor.js';
import { DATABASE_ONLY, printedCommand, putAt } from '../harness/on-call.js';
import { textOf } from '../harness/pages.js';
import { minioRecord } from '../harness/records.js';
import { startGateway } from '../services/gateway.js';
import { temporaryDirectory } from '../services/process.js';

// What status, explain and the page say must be neither too kind nor misleading.

const cliFixture = useCliFixtures();

/** A healthy pipeline that sends to a webhook. */
async function setUp(more = {}) {
  const consumer = await startGateway();
  onTestFinished(consumer.stop);
  const env = { QUEUE_URL: undefined, RECONCILER_WEBHOOK_URL: consumer.url, RECONCILER_SINK_RETRIES: '0', ...more };
  const fixture = await cliFixture({ env });
  await fixture.reconcile();
  const monitor = await startMonitor(fixture.env);
  onTestFinished(() => monitor.kill());
  /** The text of `status`, once the page is known to say the same in its headline. */
  async function warning(text: string) {
    const { code, stdout } = await fixture.cli(['status']);
    const { body } = await monitor.get('/');
    expect({ code, stdout }).toEqual({ code: 0, stdout: expect.stringMatching(/: WARNING\n.*Warning: /s) });
    expect(body).toContain(`<h1 class="warn">${fixture.bucket} has a warning</h1>`);
    for (const shown of [stdout, textOf(body)]) expect(shown).toContain(text);
    return stdout;
  }
  return { ...fixture, consumer, monitor, warning };
}

test('a failed drill, an overdue one and a fresh breach are warnings', async () => {
  const { db, cli, warning, put, reconcile } = await setUp();
  await db.query(`INSERT INTO reconciler.check_result (kind, pipeline_id, passed, detail)
    SELECT 'drill', id, false, '{"failure": "no run found it"}' FROM reconciler.pipeline`);
  await warning('failed: no run found it');
  await db.query("UPDATE reconciler.check_result SET passed = true, checked_at = now() - interval '9 days'");
  await warning('The last drill was 9d');
  await db.query('UPDATE reconciler.check_result SET checked_at = now()');
  expect((await cli(['status'])).stdout).toMatch(/: healthy\n/);
  await put('lost');
  await reconcile();
  await db.query('UPDATE reconciler.gap_total SET breached = true');
  await warning('A loss was found later than the limit');
});

test('a relay whose sends fail is a warning, and so is one that is gone', async () => {
  const { bucket, consumer, startRelay, cli, warning } = await setUp();
  const relay = await startRelay();
  const body = JSON.stringify({ Records: [minioRecord(bucket, 'key', { eventTime: new Date().toISOString() })] });
  const status = async () => (await cli(['status'])).stdout;
  consumer.behave(() => ({ status: 503 }));
  await fetch(`${relay.url}/events`, { method: 'POST', body });
  await expect.poll(status).toContain('WARNING');
  await warning('The relay is failing: cannot send to');
  consumer.behave();
  await fetch(`${relay.url}/events`, { method: 'POST', body });
  await expect.poll(status).toMatch(/: healthy\n/);
  await relay.stop();
  await warning('No relay is running');
});

test('a sink that fails stays the cause while the next run hangs, and doctor is not offered for it', async () => {
  const { consumer, put, reconcile, launch, db, warning, cli } = await setUp();
  await put('lost');
  consumer.behave(() => ({ status: 503 }));
  await reconcile();
  expect(await warning('could not be sent')).not.toContain('doctor');

  const before = consumer.requests.length;
  consumer.behave(() => 'hang');
  launch(['reconcile']);
  await expect.poll(() => consumer.requests.length).toBeGreaterThan(before);
  await warning('could not be sent');
  await db.query("UPDATE reconciler.pipeline SET watermark_by_database = now() - interval '1 hour'");
  expect((await cli(['status'])).stdout).toMatch(/has not ended\. Run \d+ before it failed: 1 gap could not be sent/);
});

test('a store that fails stays the cause while the next run hangs', async () => {
  const { store, reconcile, launch, warning } = await setUp();
  const proxy = await startGateway(store.endpoint);
  onTestFinished(proxy.stop);
  const isListing = ({ path }) => path.includes('max-keys');
  const denied = { status: 403, body: '<Error><Code>AccessDenied</Code></Error>' };
  proxy.behave((request, forward) => (isListing(request) ? denied : forward()));
  expect(await reconcile([], { S3_ENDPOINT: proxy.url })).toMatchObject({ code: 1 });
  await warning('AccessDenied');

  const before = proxy.requests.filter(isListing).length;
  proxy.behave((request, forward) => (isListing(request) ? 'hang' : forward()));
  launch(['reconcile'], { S3_ENDPOINT: proxy.url });
  await expect.poll(() => proxy.requests.filter(isListing).length).toBeGreaterThan(before);
  await warning('AccessDenied');
});

test('a stream that lags, or whose records have expired unread, is a warning', async () => {
  const { db, cli } = await setUp();
  await db.query(`
    INSERT INTO reconciler.stream_reader (reader, incarnation, retention, expired_at) VALUES ('r', '', '4h', now());
    INSERT INTO reconciler.feed (pipeline_id, source, reader, read_until)
    SELECT id, 'stream copy', 'r', now() - interval '3h' FROM reconciler.pipeline`);
  const { stdout } = await cli(['status']);
  expect(stdout).toMatch(/Warning: The reader of copy is 3h.* behind, and records expire after 4h/);
  expect(stdout).toContain('Warning: Records of copy may have expired unread');
});

test("without the job's settings, every command that status and explain print works", async () => {
  const { db, put, cli, consumer, reconcile } = await setUp();
  const env = { ...DATABASE_ONLY, RECONCILER_WEBHOOK_URL: undefined };
  await put('lost');
  consumer.behave(() => ({ status: 503 }));
  await reconcile();
  await db.query("UPDATE reconciler.gap SET detected_at = now() - interval '1 hour'");
  await db.query("UPDATE reconciler.pipeline SET watermark_by_database = now() - interval '1 hour'");
  const output = (await cli(['status'], env)).stdout + (await cli(['explain', 'lost'], env)).stdout;
  expect(output).toContain(`Where the job's settings are, run "doctor" or "reconcile".`);
  const commands = output.match(/(?<=^ *bucket-reconciler ).*/gm);
  for (const command of commands) expect(await cli(printedCommand(output, command), env)).toMatchObject({ code: 0 });
});

test("a consumer's record that was built from key, etag and time closes the gap", async () => {
  const { bucket, put, reconcile, consumer, db, gaps, cli } = await setUp({ RECONCILER_CONFIRM: 'consumer' });
  await put('lost');
  await reconcile();
  const [{ eventName, eventTime, s3 }] = JSON.parse(consumer.requests[0].body).Records;
  const record = (time: string) => {
    const built = {
      eventName,
      eventTime: time,
      s3: { bucket: { name: bucket }, object: { key: 'lost', eTag: s3.object.eTag } },
    };
    return db.query('SELECT reconciler.record_delivery($1, $2)', [bucket, JSON.stringify(built)]);
  };
  await record('2020-01-01T00:00:00Z');
  expect(await gaps()).toMatchObject([{ state: 'sent' }]);
  await record(eventTime);
  expect(await gaps()).toMatchObject([{ state: 'repaired' }]);
  expect(await reconcile([], { RECONCILER_CONFIRM_TIMEOUT: '1ms' })).toMatchObject({ gaps: 0, sent: 0 });
  expect((await cli(['explain', 'lost'])).stdout).toContain('Verdict: confirmed by the consumer');
});

test('after prune, explain and the list of gaps say that the records are gone', async () => {
  const { put, remove, reconcile, cli, monitor, db } = await setUp();
  const from = new Date().toISOString();
  await put('delivered');
  await reconcile();
  expect((await cli(['explain', 'delivered'])).stdout).toContain('Verdict: accepted by the sink');
  await remove('delivered');
  for (let again = 0; again < 2; again++) await cli(['prune', '--set', 'keepLedger=0s', '--set', 'keepEvidence=0s']);
  expect(await db.query('SELECT FROM reconciler.deliveries')).toEqual([]);
  for (const text of [
    (await cli(['explain', 'delivered'])).stdout,
    textOf((await monitor.get('/explain?key=delivered')).body),
  ])
    expect(text).toMatch(/no record.*Records from before .* are pruned/s);
  for (const path of ['/gaps', `/gaps?from=${from}`])
    expect(textOf((await monitor.get(path)).body)).toMatch(/0 gaps on record .*its records were pruned/);
});

test('a backfill keeps to the mode of the scheduled job, unless it is told otherwise', async () => {
  const { put, reconcile, cli, consumer } = await setUp();
  await reconcile([], { RECONCILER_MODE: 'observe' });
  await put('lost');
  expect(await cli(['backfill', '--yes'])).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('--set mode=repair'),
  });
  expect(consumer.requests).toEqual([]);
  expect(await cli(['backfill', '--yes', '--set', 'mode=repair'])).toMatchObject({ code: 0 });
  expect((await cli(['status'])).stdout).toContain("The scheduled job's mode is observe");
  expect((await cli(['backfill', '--key', 'lost'])).stderr).toContain('whose event was delivered. --force');
});

test('once the ledger holds a period, its writes are not said to look lost or to be left alone', async () => {
  const fixture = await cliFixture({ fed: false });
  const { bucket, cli, store } = fixture;
  await putAt(fixture, 'delivered', '2024-01-01T00:00:00Z');
  expect((await cli(['backfill', '--dry-run'])).stderr).toContain('everything looks lost');
  const { etag: eTag } = await store.client.statObject(bucket, 'delivered');
  const record = minioRecord(bucket, 'delivered', { eventTime: '2024-01-01T00:00:00.000Z', object: { eTag } });
  await cli(['record', '-'], {}, JSON.stringify(record));
  expect((await cli(['reconcile'])).stdout).not.toContain('Left alone');
  await putAt(fixture, 'lost', '2024-02-01T00:00:00Z');
  const { stdout, stderr } = await cli(['backfill', '--from', '2023-01-01', '--dry-run']);
  expect(stdout).toBe('lost\n');
  expect(stderr).not.toContain('looks lost');
});

test('record of a CSV gives one error, which names check --rows', async () => {
  const { cli } = await cliFixture();
  const file = join(temporaryDirectory('rows'), 'rows.csv');
  writeFileSync(file, 'key,etag\n"a,b",1\nc,2\n3,4\n');
  const { code, stderr } = await cli(['record', file]);
  expect(code).toBe(1);
  expect(stderr.trimEnd().split('\n')).toEqual([expect.stringContaining(`check --rows ${file}`)]);
});
