import { expect, onTestFinished, test } from 'vitest';
import { type CliFixture, useCliFixtures } from '../harness/cli-fixture.js';
import { startMonitor } from '../harness/monitor.js';
import { DATABASE_ONLY, printedCommand } from '../harness/on-call.js';
import { minioRecord } from '../harness/records.js';

const cliFixture = useCliFixtures();

async function pageOf({ db }: CliFixture) {
  const monitor = await startMonitor({ DATABASE_URL: db.url });
  onTestFinished(() => monitor.kill());
  return async (key: string) => (await monitor.get(`/explain?${new URLSearchParams({ key })}`)).body;
}

test('neither a delivered deletion nor the delivery of an earlier write makes a key green', async () => {
  const fixture = await cliFixture({ env: { RECONCILER_EVENTS: 'created,removed' } });
  const { put, remove, reconcile, cli, db, bucket } = fixture;
  await Promise.all([put('overwritten', 'first'), put('lost, then deleted')]);
  await reconcile([], { RECONCILER_MODE: 'observe' });
  await remove('lost, then deleted');
  await reconcile();
  await put('overwritten', 'second');
  for (const key of ['deleted', 'lost, then deleted']) {
    const record = { ...minioRecord(bucket, key), eventName: 's3:ObjectRemoved:Delete' };
    await db.query('SELECT reconciler.record_delivery($1, $2)', [bucket, record]);
  }

  const page = await pageOf(fixture);
  const expected = { deleted: 'only_removal', 'lost, then deleted': 'lost', overwritten: 'not_checked' };
  for (const [key, verdict] of Object.entries(expected)) {
    expect.soft(JSON.parse((await cli(['explain', '--json', key])).stdout).pipelines, key).toMatchObject([{ verdict }]);
    expect.soft(await page(key), key).not.toMatch(/class="(badge|notice) good"/);
  }
  expect(await page('overwritten')).toMatch(/a write since [\d :-]+ UTC/);
});

test('a key is known by its URI, and a misspelt one gets the right spelling', async () => {
  const fixture = await cliFixture({ env: { RECONCILER_PREFIX: 'in/' } });
  const { put, reconcile, cli, bucket } = fixture;
  await put('in/a b+c.csv');
  await reconcile();
  const page = await pageOf(fixture);
  expect.soft(await page(`s3://${bucket}/in/a b+c.csv`)).toContain('accepted by the sink');
  expect.soft(await page('s3://other/in/a')).toContain('no pipeline is of bucket other');

  const spellings = ['in%2Fa+b%2Bc.csv', 'in/a%20b+c.csv', '/in/a b+c.csv', ' in/a b+c.csv ', `${bucket}/in/a b+c.csv`];
  for (const key of spellings) expect.soft(await page(key), key).toMatch(/Did you mean <a [^>]*>in\/a b\+c\.csv</);
  expect.soft(await page('in/absent%20too')).toContain('URL-encoded');
  const { stdout } = await cli(['explain', spellings[0]], DATABASE_ONLY);
  expect((await cli(printedCommand(stdout, 'a b+c.csv'))).stdout).toContain('Verdict: accepted by the sink');
});

test('many keys get a line each, and a count for each verdict', async () => {
  const { put, reconcile, cli, bucket } = await cliFixture();
  await Promise.all([put('a'), put('=b')]);
  await reconcile();
  await put('c');
  const csv = (await cli(['gaps', '--csv'])).stdout;
  expect(csv).toMatch(/,found_by,withheld,is_announcement\n.*,reconcile,,false\n/);
  const [named, listed, refused, ...wrong] = await Promise.all([
    cli(['explain', 'a', `s3://${bucket}/=b`, 'c', '/a', 'a']),
    cli(['explain', '--json', '--keys-from', '-'], {}, csv),
    cli(['explain', 'a', 'c'], { S3_SECRET_KEY: 'wrong' }),
    cli(['explain']),
    cli(['explain', 'a', '--keys-from', '-'], {}, 'b'),
    cli(['explain', 'a', '--key-column', 'key']),
  ]);
  expect(named.stdout.replace(/ +/g, ' ').split('\n')).toEqual([
    'accepted by the sink a',
    'accepted by the sink =b',
    'not checked yet c',
    'no such key /a (did you mean "a"?)',
    '',
    '4 keys:',
    ' 2 accepted by the sink',
    ' 1 not checked yet',
    ' 1 no such key',
    '',
  ]);
  const { pipelines, counts } = JSON.parse(listed.stdout);
  expect(pipelines.map(({ key, foundBy }) => `${key} ${foundBy}`).sort()).toEqual(['=b reconcile', 'a reconcile']);
  expect(counts).toEqual({ accepted: 2 });
  expect(refused).toMatchObject({ code: 1, stdout: expect.stringMatching(/no record +c\n/) });
  expect(refused.stderr.match(/^error:/gm)).toHaveLength(1);
  expect(wrong.map(({ code }) => code)).toEqual([2, 2, 2]);
});
