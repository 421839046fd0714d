import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, onTestFinished, test } from 'vitest';
import { numbered, putMany } from '../harness/copied-objects.js';
import { startDrill } from '../harness/drill.js';
import { startWatch } from '../harness/watching.js';
import { startGateway } from '../services/gateway.js';
import { asking, DOCUMENTS, ETAG, PROCESSED, useApplications } from './application.js';

const application = useApplications();

/** With a first upload, and a run that has seen its row. */
async function protectedBucket(options = {}) {
  const world = await application(options);
  await world.put('first');
  expect(await world.reconcile()).toMatchObject({ code: 0, gaps: 0 });
  const states = async () => (await world.gaps()).map(({ key, state }) => `${state} ${key}`);
  const addRow = (key: string) =>
    world.app.query(`INSERT INTO documents VALUES ($1, $2, '${ETAG}', 1, '', now())`, [world.bucket, key]);
  return { ...world, states, addRow };
}

test('a real outage of the application is repaired whole, also before any new write has a row', async () => {
  const { store, bucket, unheard, reconcile, resent, problems } = await protectedBucket();
  await unheard(() => putMany(store, bucket, numbered(60)));
  expect(await reconcile()).toMatchObject({ code: 0, gaps: 60, sent: 60 });
  expect([resent(), await problems()]).toEqual([numbered(60), []]);
});

test('a run leaves older objects alone, and asks nothing about what the ledger has', async () => {
  const { put, lose, reconcile, app, resent } = await application();
  await lose('old');
  await Promise.all(numbered(5).map((key) => put(key)));
  await put('poisoned');
  await sleep(1100);
  expect(await reconcile()).toMatchObject({ code: 0, gaps: 0 });
  await app.query(`UPDATE documents SET etag = 'other' WHERE object_key = 'poisoned'`);
  expect(await reconcile(['--full'])).toMatchObject({ code: 0, gaps: 0 });
  expect(resent()).toEqual([]);
});

test.each([
  [', etag', { sent: ['lost'], losses: 1 }],
  ['', { sent: ['first', 'lost'], losses: 0 }],
  [', size', { sent: ['first', 'lost'], losses: 1 }],
])('with the columns key%s, overwrites are sent and booked as %j', async (columns, { sent, losses }) => {
  const { put, lose, reconcile, resent, db, cli } = await protectedBucket({ env: asking(columns) });
  await put('lost');
  await reconcile();
  await put('first', 'y');
  await lose('lost', 'longer');
  for (let turn = 0; turn < 2; turn++) expect(await reconcile()).toMatchObject({ code: 0 });
  expect(resent()).toEqual(sent);
  expect(await db.query('SELECT sum(losses)::integer AS losses FROM reconciler.daily_report')).toEqual([{ losses }]);
  expect(await cli(['status'])).toMatchObject({ code: 0 });
});

test('the table is asked again just before sending', async () => {
  const { lose, reconcile, addRow, resent, states, store, db } = await protectedBucket();
  await lose('slow');
  await reconcile([], { RECONCILER_MODE: 'observe' });
  await addRow('slow');
  // No listing can close the gap first.
  const gateway = await startGateway(store.endpoint);
  onTestFinished(gateway.stop);
  gateway.behave(({ path }, forward) => (path.includes('max-keys=1000') ? { status: 403 } : forward()));
  await reconcile([], { S3_ENDPOINT: gateway.url });
  expect([resent(), await states()]).toEqual([[], ['late slow']]);
  expect(await db.query(`SELECT source FROM reconciler.deliveries WHERE key = 'slow'`)).toEqual([{ source: 'table' }]);
});

describe('under confirm: consumer', () => {
  const env = { RECONCILER_CONFIRM: 'consumer', RECONCILER_CONFIRM_TIMEOUT: '1ms' };

  test("a gap is sent until its row appears, and an overwritten one's is not sent again", async () => {
    const { lose, put, unheard, reconcile, states, resent } = await protectedBucket({ env });
    await lose('stays');
    await lose('overwritten');
    await unheard(reconcile);
    expect(await states()).toEqual(['sent overwritten', 'sent stays']);
    await put('overwritten', 'y');
    await reconcile();
    await reconcile();
    expect(await states()).toEqual(['superseded overwritten', 'repaired stays']);
    expect(resent()).toEqual(['overwritten', 'stays', 'stays']);
  });

  test('a backfill goes on as rows appear, and the next run closes the rest', async () => {
    const { store, bucket, put, unheard, cli, reconcile, gaps } = await application({
      env: { RECONCILER_CONFIRM: 'consumer', RECONCILER_MAX_UNCONFIRMED: '4' },
    });
    await put('first');
    await unheard(() => putMany(store, bucket, numbered(7)));
    expect(await cli(['backfill', '--yes'])).toMatchObject({
      code: 0,
      stdout: expect.stringContaining('7 events sent'),
    });
    await reconcile();
    expect((await gaps()).map(({ state }) => state)).toEqual(Array(7).fill('repaired'));
  });
});

test.each([false, true])('removals are judged only when events names them (versioned: %s)', async (versioned) => {
  const { put, remove, unheard, reconcile, resent, env, gaps } = await protectedBucket({ versioned });
  async function removeBoth(suffix: string) {
    for (const key of ['heard', 'unheard']) await put(key + suffix);
    await reconcile();
    await remove(`heard${suffix}`);
    await unheard(() => remove(`unheard${suffix}`));
    for (let turn = 0; turn < 4; turn++) expect(await reconcile()).toMatchObject({ code: 0 });
  }
  await removeBoth('1');
  expect(resent()).toEqual([]);
  env.RECONCILER_EVENTS = 'created,removed';
  await removeBoth('2');
  for (const key of ['heard2', 'unheard2']) await put(key);
  await reconcile();
  expect([resent(), (await gaps()).length]).toEqual([['removed unheard1', 'removed unheard2'], 2]);
});

test('an earlier version is never sent over the row of the current one', async () => {
  const { lose, put, reconcile, resent, states } = await protectedBucket({ versioned: true });
  await lose('found');
  await reconcile([], { RECONCILER_MODE: 'observe' });
  await lose('unseen');
  for (const key of ['found', 'unseen']) await put(key, 'y');
  expect(await reconcile()).toMatchObject({ code: 0 });
  expect([resent(), await states()]).toEqual([[], ['superseded found']]);
});

test('while its database is away nothing is taken for lost, and the pipeline says why', async () => {
  const { put, lose, reconcile, cli, resent, gaps, problems } = await protectedBucket();
  await put('kept');
  await lose('lost');
  const away = { RECONCILER_FEED_DATABASE_URL: 'postgres://nobody@127.0.0.1:1/app' };
  const cause = expect.stringContaining("cannot use the application's database at postgres://127.0.0.1:1/app");
  expect(await reconcile([], away)).toMatchObject({ code: 1, error: cause });
  expect(await cli(['backfill', '--yes'], away)).toMatchObject({ code: 1, stderr: cause });
  expect([await gaps(), await problems()]).toEqual([[], ['feed_stalled']]);
  expect(await cli(['status'])).toMatchObject({ code: 3, stdout: cause });
  expect(await reconcile()).toMatchObject({ code: 0 });
  expect([resent(), await problems()]).toEqual([['lost'], []]);
});

test('nor when the query begins to fail in the middle of a run', async () => {
  const query = `select object_key as key, 1 / (case when object_key = 'trap' then size - 1 else 1 end) as size ${PROCESSED}`;
  const { put, app, reconcile, gaps, resent, cli } = await protectedBucket({ env: { RECONCILER_FEED_QUERY: query } });
  await Promise.all(numbered(5).map((key) => put(key)));
  await put('trap');
  expect(await reconcile()).toMatchObject({ code: 1, error: expect.stringContaining('division by zero') });
  expect([await gaps(), (await cli(['status'])).stdout]).toEqual([[], expect.stringContaining('division by zero')]);
  await app.query(`UPDATE documents SET size = 2 WHERE object_key = 'trap'`);
  expect([(await reconcile()).code, resent()]).toEqual([0, []]);
});

test.each([
  [
    'a new query',
    (world) => Object.assign(world.env, { RECONCILER_FEED_QUERY: `select '/' || object_key as key ${PROCESSED}` }),
  ],
  [
    "a change of the application's rows",
    (world) => world.app.query(`UPDATE documents SET object_key = '/' || object_key`),
  ],
])('%s that does not fit holds the job, which goes on by itself once that is mended', async (_, spoil) => {
  const world = await protectedBucket();
  const { put, lose, reconcile, cli, gaps, resent, problems, env, app } = world;
  const query = env.RECONCILER_FEED_QUERY;
  await put('kept');
  await lose('lost');
  await spoil(world);
  expect(await reconcile()).toMatchObject({ code: 1, error: expect.stringContaining('a leading slash') });
  expect([await gaps(), await problems()]).toEqual([[], ['held', 'query_mismatch']]);
  expect(await cli(['status'])).toMatchObject({ code: 3, stdout: expect.stringContaining('a leading slash') });
  expect(await cli(['doctor'])).toMatchObject({
    code: 3,
    stdout: expect.stringMatching(/fail +feed .*leading slash/i),
  });

  env.RECONCILER_FEED_QUERY = query;
  await app.query(`UPDATE documents SET object_key = ltrim(object_key, '/')`);
  expect(await reconcile()).toMatchObject({ code: 0 });
  expect([resent(), await problems()]).toEqual([['lost'], []]);
});

test('a query that has never matched is an unfed ledger, until it does', async () => {
  const { cli, put, reconcile, resent, problems, env } = await application();
  const query = env.RECONCILER_FEED_QUERY;
  env.RECONCILER_FEED_QUERY += ' and false';
  await cli(['migrate']);
  await Promise.all(numbered(30).map((key) => put(key)));
  await reconcile();
  expect([resent().length, await problems()]).toEqual([20, ['ledger_unfed', 'held']]);
  expect((await cli(['status'])).stdout).toContain('The query has never matched a row');
  expect(await reconcile([], { RECONCILER_FEED_QUERY: query })).toMatchObject({ code: 0 });
  expect([resent().length, await problems()]).toEqual([20, []]);
});

test.each([['reconcile'], ['backfill', '--yes']])(
  'after a query is corrected, %s sends what the wrong one took for processed, and not what was cleaned up',
  async (...command) => {
    const { env, app, bucket, lose, reconcile, cli, resent } = await protectedBucket({
      env: { RECONCILER_FEED_QUERY: 'select object_key as key from documents' },
    });
    await app.query(`INSERT INTO documents (bucket, object_key) VALUES ($1, 'pending')`, [bucket]);
    await lose('pending');
    await reconcile();
    await app.query(`DELETE FROM documents WHERE object_key = 'first'`);
    await lose('other').then(() =>
      app.query(`INSERT INTO documents VALUES ($1, 'other', '${ETAG}', 1, '', now())`, [bucket]),
    );
    Object.assign(env, asking(''));
    expect([(await cli(command)).code, resent()]).toEqual([0, ['pending']]);
  },
);

test("a backfill's own query leaves no answer in the ledger", async () => {
  const { lose, cli, reconcile, resent } = await protectedBucket();
  for (const key of ['a', 'b']) await lose(key);
  await cli(['backfill', '--yes'], { RECONCILER_FEED_QUERY: `select unnest('{first, a}'::text[]) as key` });
  await reconcile();
  expect(resent()).toEqual(['a', 'b']);
});

test('a renamed pipeline still knows an overwrite', async () => {
  const { db, lose, reconcile, resent } = await protectedBucket({ env: asking('') });
  await db.query(`UPDATE reconciler.ledger SET recorded_at = recorded_at - interval '1 hour'`);
  await lose('first', 'y');
  await reconcile([], { RECONCILER_NAME: 'renamed' });
  expect(resent()).toEqual(['first']);
});

test('with version_id, a deleted object is not brought back, and no stale removal is sent', async () => {
  const env = { ...asking(', version_id'), RECONCILER_EVENTS: 'created,removed' };
  const { put, remove, unheard, reconcile, resent, findings, cli } = await protectedBucket({ versioned: true, env });
  await put('brief').then(() => remove('brief'));
  await unheard(() => remove('first'));
  await reconcile([], { RECONCILER_MODE: 'observe' });
  await put('first', 'again');
  await reconcile();
  await cli(['backfill', '--yes']);
  expect([resent(), await findings()]).toEqual([[], []]);
});

describe('a query that has passed once', () => {
  test('is not believed for good on one row that disagrees', async () => {
    const { put, reconcile, resent, problems } = await application({ env: asking(', md5(object_key) as etag') });
    await put('first');
    await reconcile([], { RECONCILER_MODE: 'observe' });
    await Promise.all(numbered(30).map((key) => put(key)));
    await reconcile();
    expect([resent(), await problems()]).toEqual([[], ['held', 'query_mismatch']]);
  });

  test('is not believed when the application begins to spell its rows otherwise', async () => {
    const { put, app, reconcile, resent } = await protectedBucket();
    for (const key of numbered(30, 'old')) await put(key);
    await reconcile();
    await Promise.all(numbered(12, 'new').map((key) => put(key)));
    await app.query(`UPDATE documents SET object_key = '/' || object_key WHERE object_key LIKE 'new%'`);
    expect([await reconcile(), resent()]).toMatchObject([{ code: 1, error: expect.stringContaining('"/new0') }, []]);
  });

  test('is not believed on another database', async () => {
    const { put, remove, unheard, db, cli, reconcile, resent } = await protectedBucket({
      env: { RECONCILER_EVENTS: 'created,removed' },
    });
    await db.query(DOCUMENTS);
    const elsewhere = { RECONCILER_FEED_DATABASE_URL: db.url };
    await put('kept');
    expect(await cli(['backfill', '--yes'], elsewhere)).toMatchObject({ code: 2 });
    await reconcile();
    await unheard(() => remove('first'));
    await reconcile([], elsewhere);
    for (let turn = 0; turn < 3; turn++) await reconcile();
    expect(resent()).toEqual(['removed first']);
  });

  test('is not held for a few old rows in another spelling', async () => {
    const { put, lose, app, reconcile, resent } = await application();
    await Promise.all(numbered(20, 'legacy').map((key) => put(key)));
    await app.query(`UPDATE documents SET object_key = '/' || object_key`);
    await app.query('VACUUM FULL documents');
    await Promise.all(numbered(100).map((key) => put(key)));
    await sleep(1100);
    await reconcile();
    await lose('lost');
    expect([(await reconcile()).code, resent()]).toEqual([0, ['lost']]);
  });
});

test('overwrites that cannot be judged are no flood', async () => {
  const { put, reconcile, resent } = await protectedBucket({ env: { ...asking(''), RECONCILER_HOLD_ABOVE: '0' } });
  await put('first', 'y');
  expect([(await reconcile()).code, resent()]).toEqual([0, ['first']]);
});

test('watch sends what has no row at the end of its grace, and nothing else', async () => {
  const { env, put, lose, remove, unheard, resent, reconcile, gaps } = await protectedBucket({
    env: { RECONCILER_EVENTS: 'created,removed' },
  });
  const watch = await startWatch(['--grace', '2s'], env);
  onTestFinished(() => watch.kill());
  await watch.connected();
  for (const content of ['1', '2']) await put('overwritten', content);
  await put('brief').then(() => remove('brief'));
  await unheard(() => remove('first'));
  await lose('lost');
  await expect.poll(resent).toEqual(['lost', 'removed first']);
  expect(await reconcile()).toMatchObject({ code: 0, gaps: 0 });
  expect((await gaps()).map(({ found_by }) => found_by)).toEqual(['watch', 'watch']);
});

test('explain asks the table too', async () => {
  const { put, lose, cli } = await protectedBucket();
  await put('new');
  await lose('lost');
  await lose('first', 'y');
  const [processed, lost, changed] = await Promise.all(['new', 'lost', 'first'].map((key) => cli(['explain', key])));
  expect(processed.stdout).toContain('Verdict: processed by the application');
  expect(lost.stdout).toContain('has no row for it');
  expect(changed.stdout).toMatch(/found processed in the application's table.*only a row of an earlier write/s);
});

test.each(['sink', 'consumer'])('a drill passes under confirm: %s', async (confirm) => {
  const world = await protectedBucket({ env: { RECONCILER_CONFIRM: confirm } });
  const drill = await startDrill(world);
  for (let turn = 0; turn < 2; turn++) await world.reconcile();
  expect(await drill.outcome()).toMatchObject({ code: 0 });
  expect(world.resent()).toHaveLength(1);
});

test('doctor says when the key lacks an index, and readers have nothing to read', async () => {
  const { cli, app } = await protectedBucket();
  expect((await cli(['doctor'])).stdout).toMatch(/pass +feed .*\n +pass +index/);
  await app.query('ALTER TABLE documents DROP CONSTRAINT documents_pkey; CREATE INDEX ON documents (processed_at)');
  expect((await cli(['doctor'])).stdout).toMatch(/warn +index +the query's key has no index/i);
  expect(await cli(['record', '--broker'])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('feed is table'),
  });
});

test("the query runs on the ledger's own database by default", async () => {
  const { db, put, lose, findings } = await application({ env: { RECONCILER_FEED_DATABASE_URL: undefined } });
  await put('kept');
  await lose('lost');
  const env = { DATABASE_URL: db.url, RECONCILER_FEED_QUERY: `select 'kept' as key` };
  expect(await findings([], env)).toEqual(['missing lost']);
});
