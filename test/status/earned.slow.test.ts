import { readFileSync } from 'node:fs';
import { describe, expect, onTestFinished, test } from 'vitest';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { numbered } from '../harness/copied-objects.js';
import { useEngineFixtures } from '../harness/engine-fixture.js';
import { startFakeAws } from '../harness/fake-aws.js';
import { minioRecord } from '../harness/records.js';
import { startGateway } from '../services/gateway.js';
import { sharedMinio } from '../services/minio.js';

const cliFixture = useCliFixtures();
const engineFixture = useEngineFixtures();
const post = (relay, body, route = 'events') =>
  fetch(`${relay.url}/${route}`, { method: 'POST', body: JSON.stringify(body) });

describe('a date template', () => {
  const SLASHES = 'in/{yyyy}/{MM}/{dd}/';

  test('that the keys miss fails status and doctor, which show a key, until it is put right', async () => {
    const { put, cli, reconcile } = await cliFixture({ register: false, env: { RECONCILER_PREFIX: SLASHES } });
    for (const key of numbered(10, 'in/2026-03-10/')) await put(key);
    const failure = { code: 3, stdout: expect.stringMatching(/"in\/2026-03-10\/\d+".*\{yyyy\}\/\{MM\}/) };
    expect(await cli(['doctor'])).toMatchObject(failure);
    await reconcile();
    await reconcile();
    expect(await cli(['status'])).toMatchObject(failure);

    await reconcile([], { RECONCILER_PREFIX: 'in/{yyyy}-{MM}-{dd}/' });
    expect(await cli(['status'])).toMatchObject({ code: 0 });
  });

  test.each([
    { misfits: 9, fits: 0, age: 0, problems: [] },
    { misfits: 10, fits: 10, age: 0, problems: [] },
    { misfits: 11, fits: 10, age: 0, problems: ['dates_mismatch'] },
    { misfits: 50, fits: 1, age: 2 * 86_400_000, problems: [] },
  ])('is judged by recent deliveries between full runs: %j', async ({ misfits, fits, age, problems }) => {
    const store = sharedMinio();
    const { bucket, run, deliver, health } = await engineFixture(
      { ...store, bucket: await store.createBucket() },
      { prefix: SLASHES },
    );
    await run();
    const eventTime = new Date(Date.now() - age).toISOString();
    const keys = [...numbered(misfits, 'in/2026/31/12/'), ...numbered(fits, 'in/2001/12/31/')];
    await deliver({ Records: keys.map((key) => minioRecord(bucket, key, { eventTime })) });
    expect(await run()).toMatchObject({ full: false });
    expect(await health()).toMatchObject({ problems });
  });
});

describe('a relay with another sink than the job', () => {
  test('is a problem that names both, until one that agrees has taken its place', async () => {
    const { cli, reconcile, startRelay, sqs, queue } = await cliFixture();
    const other = await sqs.createQueue();
    const names = [other, queue].map(({ url }) => url.split('/').at(-1));
    const mismatch = { code: 3, stdout: expect.stringMatching(`queue ${names[0]}.*queue ${names[1]}`) };
    await reconcile();
    const wrong = await startRelay(undefined, { QUEUE_URL: other.url });
    expect(await cli(['status'])).toMatchObject(mismatch);
    expect(await cli(['doctor'])).toMatchObject(mismatch);

    const sameByAnotherAddress = { QUEUE_URL: `http://localhost:1/7/${names[1]}` };
    const right = await startRelay(undefined, sameByAnotherAddress);
    expect(await cli(['status']), 'it still gets a share of the events').toMatchObject(mismatch);
    await right.stop();
    await wrong.stop();
    expect(await cli(['status']), 'what it forwarded still went astray').toMatchObject(mismatch);
    await (await startRelay(undefined, sameByAnotherAddress)).stop();
    expect(await cli(['status'])).toMatchObject({ code: 0 });
  });

  test('is one also when the job changes, which is logged without secrets; a retired relay is none', async () => {
    const hook = await startGateway();
    onTestFinished(hook.stop);
    const { cli, reconcile, startRelay, db } = await cliFixture();
    const relay = await startRelay();
    await reconcile();
    const moved = {
      QUEUE_URL: undefined,
      RECONCILER_WEBHOOK_URL: `${hook.url}/hunter2`,
      RECONCILER_MAX_INTERVAL: '1h',
    };
    const { stderr } = await reconcile([], moved);
    expect(await cli(['status'])).toMatchObject({ code: 3 });
    await reconcile([], moved);
    const actions = await db.query('SELECT action, detail FROM reconciler.operator_actions');
    expect(actions).toEqual([
      {
        action: 'settings',
        detail: {
          sink: { from: expect.stringMatching(/^queue /), to: expect.stringMatching(/^webhook /) },
          maxInterval: { from: '00:15:00', to: '01:00:00' },
        },
      },
    ]);
    expect(stderr).toContain('maxInterval');
    expect(stderr + JSON.stringify(actions)).not.toContain('hunter2');

    await reconcile();
    await relay.stop();
    await reconcile([], moved);
    expect(await cli(['status'])).toMatchObject({ code: 0 });
  });
});

describe("a store's clock", () => {
  const DAY = 86_400;

  test.each([0, 2 * DAY])('that was ahead at the first run hides no loss, %i s after it is put right', async (wait) => {
    const aws = await startFakeAws();
    const { run, sentKeys, query, health } = await engineFixture(aws);
    const skew = Math.round((Date.parse('2030-01-01') - Date.now()) / 1000);
    aws.pass(-skew - 60);
    aws.put('old', 'x', wait);
    aws.pass(60 + DAY);
    await run();
    aws.pass(-DAY);
    // Time passes on both clocks if all that is on record moves back.
    await query(
      `WITH p AS (
        UPDATE reconciler.pipeline SET watermark = watermark - $2::interval, watermark_by_database = watermark_by_database - $2::interval
        WHERE name = $1 RETURNING id
      ) UPDATE reconciler.coverage SET since = since - $2::interval, since_by_database = since_by_database - $2::interval
      FROM p WHERE pipeline_id = p.id`,
      `${wait}s`,
    );
    aws.put('lost', 'x', wait);
    aws.pass(1);
    await run();
    expect(sentKeys()).toEqual(['lost']);
    expect((await health()).coverage_start.getTime()).toBeLessThan(Date.now() + 10_000);
    expect((await health()).watermark.getTime()).toBeLessThan(Date.now() + 10_000);
  });

  test('that falls behind the start of coverage hides none either', async () => {
    const aws = await startFakeAws();
    const { run, sentKeys } = await engineFixture(aws);
    aws.pass(Math.round((Date.now() - Date.parse('2030-01-01')) / 1000));
    await run();
    aws.pass(-3600);
    aws.put('lost');
    aws.pass(1);
    await run();
    expect(sentKeys()).toEqual(['lost']);
  });
});

test('when the database is made anew, a running relay records each event under its own pipeline', async () => {
  const { cli, startRelay, db, bucket } = await cliFixture();
  const relay = await startRelay();
  const recorded = () => db.query('SELECT pipeline, key FROM reconciler.deliveries');
  await post(relay, minioRecord(bucket, 'before'));
  await db.query('DROP SCHEMA reconciler CASCADE');
  await cli(['migrate'], { S3_BUCKET: 'takes-the-first-id' });
  await post(relay, minioRecord(bucket, 'renumbered'));
  await expect.poll(recorded).toEqual([{ pipeline: bucket, key: 'renumbered' }]);

  await db.query('DROP SCHEMA reconciler CASCADE');
  const recording = () => post(relay, minioRecord(bucket, 'no schema'), 'deliveries');
  expect((await recording()).status).toBe(503);
  await cli(['migrate'], { S3_BUCKET: 'takes-the-first-id' });
  expect((await recording()).status).toBe(200);
  expect(await recorded()).toEqual([{ pipeline: bucket, key: 'no schema' }]);
});

describe("a Ceph tenant's bucket", () => {
  const FILE = 'test/messages/samples/ceph-tenants.jsonl';
  const [ours, theirs] = readFileSync(FILE, 'utf8')
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line).Records[0]);

  test("takes its own events, and not another tenant's", async () => {
    const { cli, db } = await cliFixture({ env: { S3_BUCKET: 'acme:data' } });
    const { stdout } = await cli(['record', '--json', FILE]);
    expect(JSON.parse(stdout)).toMatchObject({ recorded: 1, unmatched: 1 });
    expect(await db.query('SELECT key FROM reconciler.deliveries')).toEqual([{ key: 'in/ours.csv' }]);

    const record = (event) => db.query('SELECT reconciler.record_delivery($1, $2) AS first', ['acme:data', event]);
    expect(await record(ours)).toEqual([{ first: true }]);
    await expect(record(theirs)).rejects.toThrow('of bucket other:data');
  });

  test("is still matched by its bare name, which is how the tenant's own keys address it", async () => {
    const { cli, db } = await cliFixture({ env: { S3_BUCKET: 'data' } });
    await cli(['record', '-'], {}, JSON.stringify(ours));
    expect(await db.query('SELECT key FROM reconciler.deliveries')).toEqual([{ key: 'in/ours.csv' }]);
    expect(await db.query("SELECT reconciler.record_delivery('data', $1) AS first", [ours])).toEqual([{ first: true }]);
  });
});

test.each([{}, { storeType: 'aws' }])('a store type stands when a later process cannot tell: %j', async (given) => {
  const aws = await startFakeAws();
  const { run, query } = await engineFixture(aws);
  const hide = () => aws.meddle((_, honest) => ({ ...honest, headers: { ...honest.headers, server: 'nginx' } }));
  if ('storeType' in given) hide();
  await run(given);
  hide();
  await run();
  expect(await query('SELECT store_type FROM reconciler.pipeline WHERE name = $1')).toEqual([{ store_type: 'aws' }]);
});
