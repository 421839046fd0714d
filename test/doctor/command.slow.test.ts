import { expect, onTestFinished, test } from 'vitest';
import { type CliFixture, useCliFixtures } from '../harness/cli-fixture.js';
import { uniqueName } from '../services/aws.js';
import { startGateway } from '../services/gateway.js';
import { startMinio } from '../services/minio.js';
import { freePort } from '../services/process.js';

const cliFixture = useCliFixtures();

/** The exit code, and each check as `result: detail`. */
async function doctor({ cli }: CliFixture, env = {}) {
  const { code, stdout } = await cli(['doctor', '--json'], env);
  const { checks, pipelines } = JSON.parse(stdout);
  const all = [...checks, ...pipelines[0].checks].map(({ name, result, detail }) => [name, `${result}: ${detail}`]);
  return { code, ...Object.fromEntries(all) };
}

const like = (pattern: RegExp) => expect.stringMatching(pattern);

test('a sound set-up has no failure, and what cannot be tested is no pass', async () => {
  const store = await startMinio({
    webhook: { endpoint: `http://127.0.0.1:${await freePort()}/events`, queueLimit: 9 },
  });
  onTestFinished(store.stop);
  const fixture = await cliFixture({ store, register: false, env: { RECONCILER_PREFIX: 'in/' } });
  await store.subscribe(fixture.bucket, { prefix: 'in/' });
  expect(await doctor(fixture)).toMatchObject({
    code: 0,
    schema: like(/^warn/),
    'read objects': like(/^unverified/),
    send: like(/^unverified/),
    timing: like(/^unverified: .*schedule 5m \(assumed/),
  });
  expect(await fixture.db.query("SELECT FROM pg_namespace WHERE nspname = 'reconciler'")).toEqual([]);

  await Promise.all([fixture.put('in/a'), fixture.cli(['migrate'])]);
  await fixture.db.query(`
    INSERT INTO reconciler.run (pipeline_id, kind, state, window_checked, started_at, finished_at)
    SELECT id, 'window', 'succeeded', true, at, at + interval '1m'
    FROM reconciler.pipeline, generate_series(now() - interval '1h', now(), '10m') at`);
  const [sound, strained] = await Promise.all([
    doctor(fixture),
    doctor(fixture, { RECONCILER_GRACE: '5m', RECONCILER_PREFIX: '' }),
  ]);
  const passing = [
    'schema',
    'database rights',
    'list objects',
    'read objects',
    'notification rules',
    'queue',
    'clocks',
  ];
  expect(sound).toMatchObject({
    code: 0,
    ...Object.fromEntries([...passing, 'timing'].map((name) => [name, like(/^pass/)])),
  });
  expect(strained).toMatchObject({
    code: 3,
    'notification rules': like(/^pass: .* of in\/\* to PRIMARY/),
    timing: like(/^fail: grace 5m \+ schedule 10m \(measured\) \+ longest run 1m = 16m, over maxInterval 15m/),
  });
});

test('one failure hides no other, and each names its remedy', async () => {
  const fixture = await cliFixture();
  const { db, store, queue } = fixture;
  const reader = new URL(db.url);
  [reader.username, reader.password] = [uniqueName('reader').replaceAll('-', '_'), 'secret'];
  await db.query(`
    CREATE ROLE ${reader.username} LOGIN PASSWORD 'secret';
    GRANT USAGE ON SCHEMA reconciler TO ${reader.username};
    GRANT SELECT ON ALL TABLES IN SCHEMA reconciler TO ${reader.username}`);
  await fixture.put('guarded');
  // The real store, but with a clock that is ten minutes ahead, and no right to read the object.
  const front = await startGateway(store.endpoint);
  onTestFinished(front.stop);
  front.behave(async ({ path }, forward) => {
    const reply = path.includes('/guarded') ? { status: 403, headers: {} } : await forward();
    return { ...reply, headers: { ...reply.headers, date: new Date(Date.now() + 600_000).toUTCString() } };
  });

  const [denied, down] = await Promise.all([
    doctor(fixture, { DATABASE_URL: reader.href, S3_ENDPOINT: front.url, QUEUE_URL: `${queue.url}-absent` }),
    doctor(fixture, { DATABASE_URL: `${db.url}_absent`, S3_SECRET_KEY: 'wrong', QUEUE_URL: undefined }),
  ]);
  expect(denied).toMatchObject({
    code: 3,
    'database rights': like(/^fail: .* lacks DELETE on/),
    'read objects': like(/^fail: .*allow the access key s3:GetObject/),
    'notification rules': like(/^fail: .*has no rule/),
    queue: like(/^fail/),
    clocks: like(/^fail: .*the store's is (10m|9m).* ahead/),
  });
  expect(down).toMatchObject({
    code: 3,
    database: like(/^fail: .*DATABASE_URL/),
    store: like(/^fail: .*S3_SECRET_KEY/),
    sink: like(/^fail: .*QUEUE_URL/),
    clocks: like(/^unverified/),
  });
});
