import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { NotificationConfig, QueueConfig } from 'minio';
import { describe, expect, onTestFinished, test } from 'vitest';
import { numbered, putMany } from '../harness/copied-objects.js';
import { uniqueName } from '../services/aws.js';
import { startGateway } from '../services/gateway.js';
import { startMinio } from '../services/minio.js';
import { temporaryDirectory } from '../services/process.js';
import { asking, ETAG, PROCESSED, useApplications } from './application.js';

const application = useApplications();

const failure = (code: number, cause: RegExp | string) => ({ code, stdout: '', stderr: expect.stringMatching(cause) });
const argsOf = (line: string) =>
  line
    .match(/'[^']*'|\S+/g)
    .slice(1)
    .map((word) => word.replace(/^'|'$/g, ''));

test('it says where and when the findings cluster, and its next commands run as printed', async () => {
  const { put, lose, putBackDated, unheard, check, cli, resent, env } = await application();
  const query = env.RECONCILER_FEED_QUERY;
  env.RECONCILER_FEED_QUERY = undefined;
  await putBackDated('a/old', new Date('2026-03-01T00:00:00Z'));
  for (const minute of [1, 2, 3, 4])
    await unheard(() => putBackDated(`b/c/${minute}`, new Date(`2026-03-10T14:0${minute}:00Z`)));
  await put('a/new');
  await lose('top');

  const { code, stdout } = await check(['--query', query, '--to', '2026-04-01']);
  expect(code).toBe(3);
  expect(stdout).toMatch(
    /where +4 under b\/c\/\n +when +4 from 2026-03-10 14:01:00 to 2026-03-10 14:04:00 UTC\n +such as +missing +b\/c\/1/,
  );
  expect(stdout).not.toContain('Warning');
  const [list, migrate, backfill] = stdout.match(/bucket-reconciler .*/g).map(argsOf);
  expect((await cli(list)).stdout.split('\n')).toHaveLength(6);
  await cli(migrate);
  expect(await cli([...backfill, '--yes'])).toMatchObject({ code: 0 });
  expect(resent()).toEqual(['b/c/1', 'b/c/2', 'b/c/3', 'b/c/4']);
});

test('its CSV is a key list for backfill, whatever the keys', async () => {
  const { put, lose, check, cli, resent } = await application();
  const keys = ['=cmd', 'a,"b";c', 'two\nlines', ' padded '];
  await put('kept');
  for (const key of keys) await lose(key);
  const { code, stdout } = await check(['--csv']);
  expect([code, stdout.split('\n')[0]]).toEqual([3, 'finding,key,bucket,version_id,etag,size,written_at']);
  expect(await cli(['backfill', '--keys-from', '-', '--yes'], {}, stdout)).toMatchObject({ code: 0 });
  expect(resent()).toEqual(keys.sort());
  expect(await check(['--csv'])).toMatchObject({ code: 0, stdout: `${stdout.split('\n')[0]}\n` });
});

test.each([
  [', etag', ['changed longer', 'changed same size']],
  [`, '"' || upper(etag) || '"' as "ETag"`, ['changed longer', 'changed same size']],
  [', size', ['changed longer']],
  [', processed_at as time', ['changed longer', 'changed same bytes', 'changed same size']],
  [`, date_trunc('second', processed_at) + interval '1 hour' as time`, []],
  ['', []],
])('with the columns key%s, overwrites that are found are %j', async (columns, expected) => {
  const { put, lose, findings, check } = await application({ env: asking(columns) });
  for (const key of ['kept', 'longer', 'same size', 'same bytes']) await put(key);
  for (const [key, content] of Object.entries({ longer: 'xx', 'same size': 'y', 'same bytes': 'x' }))
    await lose(key, content);
  expect(await findings()).toEqual(expected);
  expect((await check()).stdout.includes('Overwrites cannot be judged')).toBe(!columns.includes('etag'));
});

test('a row that was made before the upload counts only once it is completed', async () => {
  const { put, lose, app, bucket, findings } = await application({
    env: { RECONCILER_FEED_QUERY: 'select object_key as key, processed_at as time from documents; -- all' },
  });
  for (const key of ['completed', 'pending', 'never uploaded'])
    await app.query('INSERT INTO documents (bucket, object_key) VALUES ($1, $2)', [bucket, key]);
  await put('completed');
  await lose('pending');
  expect([await findings(), await findings(['--orphans'])]).toEqual([['missing pending'], []]);
});

test('earlier versions are judged only by rows that name them', async () => {
  const { put, lose, remove, findings, check } = await application({ versioned: true });
  await lose('twice', 'first');
  await put('twice', 'second');
  await lose('deleted');
  await remove('deleted');
  expect(await check()).toMatchObject({ code: 0, stdout: expect.stringContaining('2 earlier versions') });
  expect(await findings([], asking(', version_id'))).toEqual(['missing twice']);
});

test("it heeds the bucket's rule and the grace, and warns of rows that were cleaned up", async () => {
  const { store, bucket, put, putBackDated, unheard, lose, check, findings } = await application();
  await store.subscribe(bucket, { suffix: '.csv' });
  await unheard(() => putBackDated('cleaned.csv', new Date(Date.now() - 86_400_000)));
  await Promise.all([put('kept.csv'), put('other.txt')]);
  await lose('young.csv');
  const patient = { RECONCILER_GRACE: '2m' };
  expect(await findings([], patient)).toEqual(['missing cleaned.csv']);
  expect((await check([], patient)).stdout).toContain(
    "2 younger than the grace of 2m, 1 that the bucket's rule does not announce",
  );
  expect((await check(['--prefix', 'c'])).stdout).not.toContain('Warning');
  await put('young.csv');
  expect((await check()).stdout).toContain('1 of the missing objects is older than every object that has a row');
});

test.each(['has', 'lacks'])(
  'uploads, overwrites and deletes during the check are no findings, where the table %s an index',
  async (index) => {
    const { store, put, remove, app, findings } = await application();
    for (const key of ['kept', 'overwritten', 'deleted']) await put(key);
    if (index === 'lacks')
      await app.query(
        `CREATE VIEW slow AS SELECT object_key || '' AS key, etag ${PROCESSED}; GRANT SELECT ON slow TO PUBLIC`,
      );
    const gateway = await startGateway(store.endpoint);
    onTestFinished(gateway.stop);
    let round = 0;
    gateway.behave(async ({ path }, forward) => {
      const reply = await forward();
      if (path.includes('max-keys=1000') && !path.includes('delimiter')) {
        await Promise.all([put(`new-${++round}`), put('overwritten', `${round}`), remove('deleted')]);
        await remove(`new-${round - 1}`);
      }
      return reply;
    });
    const env = { S3_ENDPOINT: gateway.url, ...(index === 'lacks' && { RECONCILER_FEED_QUERY: 'table slow' }) };
    expect([await findings([], env), await findings(['--orphans'], env)]).toEqual([[], []]);
    expect(round).toBeGreaterThan(1);
  },
);

test('orphans leave out an object that no listing shows, and a row that only misspells one', async () => {
  const { put, unheard, remove, app, check, findings } = await application({ env: asking(', processed_at as time') });
  for (const key of ['a/b', 'a', 'gone', 'x y']) await put(key);
  await unheard(() => remove('gone'));
  await app.query(
    `INSERT INTO documents (bucket, object_key, processed_at) VALUES ('', '/x y', now()), ('', 'x%20y', now())`,
  );
  expect(await findings(['--orphans'])).toEqual(['orphan gone']);
  expect(await check(['--orphans'])).toMatchObject({
    code: 3,
    stdout: expect.stringContaining('2 rows whose object exists'),
  });
  expect(await findings(['--orphans'], { RECONCILER_GRACE: '2m' })).toEqual([]);
  expect(await findings(['--orphans', '--to', '1h'])).toEqual([]);
  expect(await check(['--orphans', '--to', '1h'], asking(''))).toMatchObject(failure(2, 'by their time'));
});

test('so do they a row that only lacks its folder, and they are refused when hardly any row is an object', async () => {
  const { put, app, check, findings } = await application();
  await Promise.all(numbered(12, 'in/').map((key) => put(key)));
  await app.query(`UPDATE documents SET object_key = substr(object_key, 4) WHERE object_key < 'in/00003'`);
  expect(await findings(['--orphans'])).toEqual([]);
  await app.query(`INSERT INTO documents SELECT 'other', n, '', 1, '', now() FROM generate_series(1, 2000) n`);
  expect(await check(['--orphans'])).toMatchObject(failure(2, 'hardly any of its rows'));
});

test('a window neither hides a clean-up nor makes an outage look like one', async () => {
  const { putBackDated, unheard, check } = await application();
  const putAt = (day: string) => putBackDated(day, new Date(`2026-${day}T00:00:00Z`));
  for (const day of ['02-01', '04-01']) await putAt(day);
  for (const day of ['01-01', '03-01']) await unheard(() => putAt(day));
  expect((await check(['--from', '2026-02-15'])).stdout).not.toContain('Warning');
  const { stdout } = await check(['--to', '2026-01-15']);
  expect(stdout).toMatch(
    /Warning: .* from 2026-02-01.*# only if no rows were cleaned up[^\n]*\n +bucket-reconciler backfill --from 2026-01-01/s,
  );
  expect((await check(['--prefix', 'typo/'])).stdout).toContain('Warning: Nothing is stored under');
});

test("over a pattern, one bucket's row does not pass for another's", async () => {
  const stem = uniqueName('tenant');
  const { store, adopt, unheard, check, findings } = await application({ env: { S3_BUCKET: `${stem}-*` } });
  for (const tenant of ['a', 'b', 'empty']) await store.createBucket(`${stem}-${tenant}`).then(adopt);
  await store.client.putObject(`${stem}-a`, 'key', 'x');
  await unheard(() => store.client.putObject(`${stem}-b`, 'key', 'x'));
  expect(await check()).toMatchObject(failure(2, 'return a column "bucket"'));
  expect(await findings([], asking(', bucket'))).toEqual(['missing key']);
  const { stdout } = await check(['--query', `select object_key as key, etag ${PROCESSED} and bucket = '{bucket}'`]);
  expect(stdout).toMatch(
    new RegExp(`^${stem}-b: 1 of 1 object was never processed[^]*Nothing was found in 2 pipelines`),
  );
});

describe('a wrong query', () => {
  async function withUploads() {
    const world = await application();
    await Promise.all(numbered(12, 'in/a b').map((key) => world.put(key)));
    return world;
  }

  test('is shown beside an object, with its likely cause, and nothing is sent', async () => {
    const { check, cli, resent, bucket } = await withUploads();
    const keyed = (key: string) => `select ${key} as key ${PROCESSED}`;
    const cases = {
      [keyed(`bucket || '/' || object_key`)]:
        `A row has "${bucket}/(in/a b\\d+)", and an object has "\\1".*the bucket in front`,
      [keyed(`'/' || object_key`)]: 'a leading slash',
      [keyed(`'https://cdn.example/' || bucket || '/' || replace(object_key, ' ', '%20') || '?v=1'`)]: 'are URLs',
      [keyed(`replace(replace(object_key, ' ', '+'), '/', '%2F')`)]: 'are URL-encoded',
      [keyed('substr(object_key, 4)')]: 'lack a prefix, here "in/"',
      [keyed('md5(object_key)')]: 'another bucket or store',
      [keyed(`encode(sha256(object_key::bytea), 'hex') as etag, object_key`)]: 'etag never agrees.*SHA-256',
      [keyed('md5(object_key) as etag, object_key')]: 'etag never agrees',
      [keyed('size * 1024 as size, object_key')]: 'size never agrees',
      [keyed(`processed_at - interval '2 hours' as time, object_key`)]: 'time is always before the write',
      [keyed('7 as version_id, object_key')]: 'version_id never agrees',
      [`${keyed('object_key')} and false`]: 'has no row for bucket',
    };
    for (const [query, cause] of Object.entries(cases)) {
      const env = { RECONCILER_FEED_QUERY: query };
      const results = await Promise.all([check([], env), check(['--orphans'], env), cli(['backfill', '--yes'], env)]);
      for (const { code, stderr } of results)
        expect.soft([code, stderr], query).toEqual([2, expect.stringMatching(cause)]);
    }
    expect(resent()).toEqual([]);
  });

  test("is told in Postgres's own words, with what to do, and changes nothing", async () => {
    const { check, app, env } = await withUploads();
    await app.query('CREATE TABLE private (key text); CREATE SEQUENCE counter; GRANT ALL ON counter TO PUBLIC');
    const cases = {
      'select object_ke as key from documents':
        /column "object_ke" does not exist; Perhaps you meant.*correct feedQuery/,
      'select key from nowhere': /relation "nowhere" does not exist.*feedDatabaseUrl/,
      'select key from private': /permission denied for table private.*grant the role SELECT/,
      'select object_key from documents': /no column "key", only object_key/,
      'select object_key as key, processed_at::timestamp as time from documents': /no zone.*at time zone 'UTC'/,
      'select object_key as key, 7 as time from documents': /to_timestamp/,
      "select nextval('counter') as key": /read-only transaction.*may only read/,
      'delete from documents returning object_key as key': /must be one SELECT/,
      'select 1 as key) q; commit; select * from (select 1 as key': /multiple commands/,
    };
    for (const [query, cause] of Object.entries(cases))
      expect.soft(await check(['--query', query]), query).toMatchObject(failure(2, cause));
    const slow = { RECONCILER_FEED_QUERY: 'select pg_sleep(60)::text || 1 as key', RECONCILER_FEED_TIMEOUT: '2s' };
    expect(await check([], slow)).toMatchObject(failure(1, /statement timeout.*feedTimeout/));
    const refused = await check([], {
      RECONCILER_FEED_DATABASE_URL: env.RECONCILER_FEED_DATABASE_URL.replace('SECRET', 'WRONG'),
    });
    expect(refused).toMatchObject(failure(1, /^(?!.*WRONG).*password in feedDatabaseUrl/));
    expect(await check([], { RECONCILER_FEED_QUERY: undefined })).toMatchObject(failure(2, 'give --query'));
  });

  test('is not suspected of an application that has missed nearly everything, or whose objects have mostly expired', async () => {
    const { store, bucket, app, put, unheard, check } = await application();
    await put('kept');
    await unheard(() => putMany(store, bucket, numbered(1500)));
    expect(await check()).toMatchObject({ code: 3, stdout: expect.stringContaining('1,500 of 1,501') });
    await app.query(
      `INSERT INTO documents SELECT '', lpad(n::text, 5, '0'), '${ETAG}', 1, '', now() FROM generate_series(0, 90000) n`,
    );
    expect(await check()).toMatchObject({ code: 0 });
  });
});

describe('an export', () => {
  async function withFiles() {
    const world = await application({
      env: { RECONCILER_FEED_QUERY: undefined, RECONCILER_FEED_DATABASE_URL: undefined, S3_BUCKET: 'files' },
    });
    if (!(await world.store.client.bucketExists('files'))) await world.store.createBucket('files');
    for (const name of ['plain.csv', 'q1 report.csv', 'c++.txt', 'lost.csv'])
      await world.store.client.putObject('files', `in/${name}`, 'x');
    const file = join(temporaryDirectory(), 'rows');
    const rows = (content: string) => {
      writeFileSync(file, content);
      return ['--rows', file];
    };
    return { ...world, rows };
  }

  test.each([
    ['table/samples/psql-copy.csv', '--key-column', 'object_key'],
    ['table/samples/mysql-batch.tsv'],
    ['table/samples/spreadsheet.csv'],
    ['engine/samples/key-lists/mc-ls.jsonl'],
    ['engine/samples/key-lists/s3api-list-objects.json'],
    ['engine/samples/key-lists/aws-keys-array.json'],
  ])('%s takes the place of the table', async (name, ...flags) => {
    const { findings } = await withFiles();
    expect(await findings(['--rows', `test/${name}`, ...flags])).toEqual(['missing in/lost.csv']);
  });

  test('has its details compared, and its orphans listed', async () => {
    const { findings, rows } = await withFiles();
    const args = rows(`Key,ETag,Size,Time
in/plain.csv,${'0'.repeat(32)},1,2099-01-01T00:00:00Z
s3://files/in/q1 report.csv,\\N,1,2099-01-01 00:00:00.123456+05:30
in/c++.txt,${ETAG},1,2020-01-01 00:00:00+00
in/lost.csv,${ETAG},1,
s3://other/in/elsewhere,,,2020-01-01 00:00 UTC
in/gone,,"1,024",2020-01-01 00:00 UTC
`);
    expect(await findings(args)).toEqual(['changed in/c++.txt', 'changed in/plain.csv', 'missing in/lost.csv']);
    expect(await findings([...args, '--orphans'])).toEqual(['orphan in/gone']);
  });

  test('of one column may quote its keys, and is known to be older than an upload', async () => {
    const { store, check, findings, rows } = await withFiles();
    const args = rows('key\n"in/plain.csv"\n"in/q1 report.csv"\nin/c++.txt\n');
    expect(await findings(args)).toEqual(['missing in/lost.csv']);
    await store.client.putObject('files', 'in/lost.csv', 'x');
    expect((await check(args)).stdout).toContain('1 finding is younger than the export');
  });

  test('that cannot be used is refused with the cause', async () => {
    const { check, rows } = await withFiles();
    expect(await check(['--rows', 'test/table/samples/whole-urls.csv'])).toMatchObject(
      failure(2, /A row has "https:.*, and an object has "in\/.*are URLs/),
    );
    for (const [content, cause] of [
      ['key,time\nin/plain.csv,2026-12-20 10:00:00', 'line 2 has the time 2026-12-20 10:00:00 without a zone'],
      ['key,time\nin/plain.csv,12/20/26', 'line 2 has the time "12/20/26"'],
      ['key,size\nin/plain.csv,1 KB', 'line 2 has the size "1 KB"'],
      ['key,etag\n', 'holds no key'],
    ])
      expect.soft(await check(rows(content))).toMatchObject(failure(2, cause));
  });
});

test("MinIO's own PostgreSQL target is such a table, with the query in the manual", async () => {
  const { app, findings, env } = await application();
  const store = await startMinio({
    env: {
      MINIO_API_SYNC_EVENTS: 'on',
      MINIO_NOTIFY_POSTGRES_ENABLE_PG: 'on',
      MINIO_NOTIFY_POSTGRES_CONNECTION_STRING_PG: `${app.directUrl}?sslmode=disable`,
      MINIO_NOTIFY_POSTGRES_TABLE_PG: 'minio_events',
      MINIO_NOTIFY_POSTGRES_FORMAT_PG: 'namespace',
    },
  });
  onTestFinished(() => store.stop());
  const bucket = await store.createBucket('uploads');
  for (const key of ['lost', 'stale']) await store.client.putObject(bucket, key, 'x');
  const [rule, rules] = [new QueueConfig('arn:minio:sqs::PG:postgresql'), new NotificationConfig()];
  rule.addEvent('s3:ObjectCreated:*');
  rules.add(rule);
  await store.client.setBucketNotification(bucket, rules);
  for (const key of ['in/a b+c', 'stale']) await store.client.putObject(bucket, key, 'x');
  await store.client.removeAllBucketNotification(bucket);
  await store.client.putObject(bucket, 'stale', 'y');

  const [index, query] = /```sql\n(create index on minio_events.*?;)\n(.*?)```/s
    .exec(readFileSync('docs/reference/table.md', 'utf8'))
    .slice(1);
  await app.query(index);
  Object.assign(env, store.env, {
    S3_BUCKET: bucket,
    RECONCILER_FEED_DATABASE_URL: app.url,
    RECONCILER_FEED_QUERY: query,
  });
  expect(await findings()).toEqual(['changed stale', 'missing lost']);
});
