import { createHash } from 'node:crypto';
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { beforeAll, expect, onTestFinished, test } from 'vitest';
import { readProjectFile } from '../deploy/files.js';
import { jsonLines } from '../deploy/json-surface.js';
import { buildRelease, RELEASES } from '../deploy/releases.js';
import { asEnv, originalOf, PUSHED, useFeeds } from '../feed/feeds.js';
import type { CliFixture } from '../harness/cli-fixture.js';
import { startFakeAws } from '../harness/fake-aws.js';
import { minioRecord } from '../harness/records.js';
import { faultyStore } from '../harness/store-faults.js';
import { sharedMinio } from '../services/minio.js';
import { temporaryDirectory } from '../services/process.js';

const releases = Object.keys(RELEASES);
const binaries = {};
const { servers, source, cliFixture } = useFeeds();

beforeAll(async () => {
  for (const release of releases) binaries[release] = await buildRelease(release);
});

/** With an empty database, which that release migrates. */
const fixtureOf = async (release: string, env = {}) => ({ ...(await cliFixture({ register: false, env })), release });

function startOld({ env, release }: CliFixture & { release: string }, args: string[], stdin?: string) {
  const child = binaries[release](args, { env, stdin });
  onTestFinished(() => child.kill());
  return child;
}

const KEYS = [...'abcdefg'];

/** Seven lost writes on a store that lists two a page, in a database of that release. */
async function lostUnder(release: string) {
  const store = await startFakeAws({ pageSize: 2 });
  const env = {
    S3_ENDPOINT: store.endpoint,
    S3_BUCKET: store.bucket,
    RECONCILER_LEASE: '1s',
    RECONCILER_LIST_CONCURRENCY: '1',
  };
  const fixture = await fixtureOf(release, env);
  expect(await startOld(fixture, ['reconcile']).exited).toMatchObject({ code: 0 });
  const objects = KEYS.map((key) => store.put(key).s3.object);
  store.pass(60);
  return { ...fixture, fake: store, objects };
}

test.each(releases)('a run that %s left unfinished goes on from its last key', async (release) => {
  const fixture = await lostUnder(release);
  fixture.fake.meddle(({ url }) => (url.searchParams.get('continuation-token') === 'd' ? 'hang' : undefined));
  const old = startOld(fixture, ['reconcile']);
  await expect.poll(fixture.gaps).toHaveLength(4);
  await old.kill();
  const starts = [];
  fixture.fake.meddle(({ url, isListing }) => void (isListing && starts.push(url.searchParams.get('start-after'))));

  expect(await fixture.reconcile()).toMatchObject({ code: 0, sent: 7 });
  expect(starts[0]).toBe('d');
  expect((await fixture.queue.keys()).sort()).toEqual(KEYS);
  expect(await fixture.db.query("SELECT FROM reconciler.runs WHERE state <> 'succeeded'")).toEqual([]);
});

function inventoryOf({ fake, objects }) {
  const folder = temporaryDirectory('inventory');
  mkdirSync(join(folder, 'data'));
  const files = [objects.slice(0, 2), objects.slice(2, 5), objects.slice(5)].map((some, index) => {
    const bytes = gzipSync(some.map(({ key, eTag }) => `${key},2030-01-01T00:00:00.000Z,${eTag}\n`).join(''));
    writeFileSync(join(folder, `data/${index}.csv.gz`), bytes);
    return { key: `data/${index}.csv.gz`, MD5checksum: createHash('md5').update(bytes).digest('hex') };
  });
  const manifest = {
    sourceBucket: fake.bucket,
    destinationBucket: 'x',
    fileFormat: 'CSV',
    fileSchema: 'Key, LastModifiedDate, ETag',
    files,
  };
  writeFileSync(join(folder, 'manifest.json'), JSON.stringify(manifest));
  return ['--inventory', join(folder, 'manifest.json')];
}

const SOURCES = { listing: () => [], keys: () => KEYS.flatMap((key) => ['--key', key]), inventory: inventoryOf };

test.each(
  releases.flatMap((release) =>
    Object.keys(SOURCES).flatMap((source) => [[], ['--force']].map((flags) => [source, release, flags])),
  ),
)(
  'a backfill from its %s that %s left unfinished is resumed, and repeats nothing: %j',
  async (source, release, flags) => {
    const fixture = await lostUnder(release);
    const old = startOld(fixture, ['backfill', '--yes', '--rate', '1.5', ...SOURCES[source](fixture), ...flags]);
    await old.waitUntil(async () => (await fixture.queue.keys()).length >= 3);
    old.signal('SIGINT');
    const [, id] = /--resume (\d+)/.exec((await old.exited).stdout);

    const resumed = await fixture.cli(['backfill', '--resume', id, '--rate', '1000']);
    expect(resumed).toMatchObject({ code: 0, stdout: expect.stringContaining('is done, with 7 events sent') });
    expect((await fixture.queue.keys()).sort()).toEqual(KEYS);
  },
);

test.each(releases)(
  'an installation of %s with gaps in every state is upgraded with nothing lost and nothing repeated',
  async (release) => {
    const front = await faultyStore(sharedMinio().endpoint);
    onTestFinished(front.stop);
    const env = { S3_ENDPOINT: front.url, RECONCILER_CONFIRM: 'consumer', RECONCILER_LEASE: '1s' };
    const fixture = await fixtureOf(release, env);
    const { put, queue, cli } = fixture;
    const old = async (line: string) =>
      expect(await startOld(fixture, line.split(' ')).exited, line).toMatchObject({ code: 0 });
    const states = async () => Object.fromEntries((await fixture.gaps()).map(({ key, state }) => [key, state]));
    await old('reconcile');
    const relay = startOld(fixture, ['relay', '--listen', '127.0.0.1:0']);
    const [, url] = await relay.waitForOutput(/"url":"(.*?)"/);
    async function post(route: string, message: object) {
      expect((await fetch(url + route, { method: 'POST', body: JSON.stringify(message) })).status).toBe(200);
    }
    function eventOf(key: string) {
      const object = { sequencer: (BigInt(Date.now() + 1) * 1_000_000n).toString(16).toUpperCase() };
      return { Records: [minioRecord(fixture.bucket, key, { eventTime: new Date().toISOString(), object })] };
    }

    await put('exhausted');
    for (const proofOfLife of ['first', 'second']) {
      await old('reconcile --set maxAttempts=1 --set confirmTimeout=1ms');
      await post('/deliveries', eventOf(proofOfLife));
    }
    for (const key of ['repaired', 'sent', 'late', 'superseded', 'dismissed']) await put(key);
    await old('reconcile --set mode=observe');
    await old('gaps dismiss --prefix dismissed --reason test');
    await fixture.remove('superseded');
    await post('/deliveries', eventOf('late'));
    await old('reconcile');
    await post('/deliveries', JSON.parse((await queue.drain()).find(({ Body }) => Body.includes('/repaired')).Body));

    const replayed = KEYS.map((key) => `replay/${key}`);
    for (const key of replayed) await put(key).then(() => post('/deliveries', eventOf(key)));
    const backfill = startOld(fixture, 'backfill --yes --force --prefix replay/ --rate 1.5'.split(' '));
    await backfill.waitUntil(async () => (await queue.keys()).includes('replay/b'));
    backfill.signal('SIGINT');
    const [, id] = /--resume (\d+)/.exec((await backfill.exited).stdout);

    await put('open');
    await old('reconcile --set mode=observe');
    await put('unlisted');
    front.meddle(({ query }) => (query?.has('list-type') ? 'hang' : undefined));
    const run = startOld(fixture, ['reconcile']);
    const unfinished = () => fixture.db.query("SELECT kind FROM reconciler.runs WHERE state IN ('running', 'sending')");
    await run.waitUntil(async () => (await unfinished()).length === 2);
    await run.kill();
    front.meddle();
    const before = await states();
    expect(Object.values(before)).toEqual(['dismissed', 'exhausted', 'late', 'open', 'repaired', 'sent', 'superseded']);

    await relay.stop();

    expect(await cli(['migrate'])).toMatchObject({ code: 0, stdout: expect.stringContaining('applied 013') });
    expect(await states()).toEqual(before);
    expect(await startOld(fixture, ['reconcile']).exited).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('too new'),
    });

    expect(await cli(['backfill', '--resume', id, '--rate', '1000'])).toMatchObject({ code: 0 });
    for (const args of [[], ['--full']]) expect(await fixture.reconcile(args)).toMatchObject({ code: 0 });
    expect(await unfinished()).toEqual([]);
    expect(await states()).toEqual({ ...before, open: 'sent', unlisted: 'sent' });
    const once = ['exhausted', 'repaired', 'sent', 'open', 'unlisted', ...replayed];
    expect((await queue.keys()).sort()).toEqual(once.sort());
  },
  120_000,
);

test.each(releases)(
  'after the upgrade from %s, old objects stay unsent, and a back-dated one is found',
  async (release) => {
    const fixture = await fixtureOf(release);
    const old = (line: string) => startOld(fixture, line.split(' ')).exited;
    await fixture.put('before coverage');
    await old('reconcile');
    await fixture.put('a real loss');
    await old('reconcile --set mode=observe');
    await old('gaps dismiss --state open --reason replica');

    expect(await fixture.reconcile()).toMatchObject({ code: 0, sent: 0 });
    await fixture.putBackDated('from a tar', new Date('2020-01-01'));
    expect(await fixture.reconcile()).toMatchObject({ code: 0 });
    expect(await fixture.queue.keys()).toEqual(['from a tar']);
    const { stdout } = await fixture.cli(['report', '--from', '1h', '--json']);
    expect(JSON.parse(stdout).pipelines).toMatchObject([{ losses: 2 }]);
  },
);

test.each(releases)(
  'every field that %s printed or sent is still there',
  async (release) => {
    const fixture = await fixtureOf(release);
    const now = readProjectFile('test/deploy/surface.txt').split('\n');
    const then = await jsonLines(fixture, (args, stdin) => startOld(fixture, args, stdin));
    expect(then.length).toBeGreaterThan(250);
    // AWS's own events have no metadata, so ours leaked it.
    expect(then.filter((line) => !now.includes(line) && !/^message aws:s3 .*userMetadata/.test(line))).toEqual([]);
  },
  120_000,
);

test.each(['nats', 'kafka', 'kinesis'])("a turn goes on where 0.2.0's reader of %s stopped", async (kind) => {
  const from = await source[kind]();
  const fixture = await fixtureOf('0.2.0', { QUEUE_URL: undefined, ...asEnv(from.settings), ...PUSHED });
  const deliver = (key: string) => fixture.put(key).then(() => from.publish([originalOf(fixture.bucket, key)]));
  const old = startOld(fixture, ['record', ...from.flags]);
  await old.waitForOutput(/"reading"/);
  await deliver('before');
  await old.waitUntil(async () => (await fixture.db.query('SELECT FROM reconciler.ledger')).length);
  await old.stop();
  await deliver('meanwhile');
  // It would come back if the source were read from its start.
  await fixture.db.query('DELETE FROM reconciler.ledger');
  await fixture.remove('before');

  expect(await fixture.reconcile(['--time-limit', '8s'])).toMatchObject({
    code: 1,
    error: expect.stringContaining('start "record'),
  });
  expect(await fixture.reconcile([], { RECONCILER_FEED: 'sink' })).toMatchObject({ code: 0, checked: 1, gaps: 0 });
  expect(await fixture.db.query('SELECT key FROM reconciler.ledger')).toEqual([{ key: 'meanwhile' }]);
});

test("the durable queue of 0.2.0's reader goes with the first start of the new one", async () => {
  const from = await source.amqp();
  const fixture = await fixtureOf('0.2.0', {
    QUEUE_URL: undefined,
    ...asEnv(from.settings),
    ...PUSHED,
    RECONCILER_AMQP_MANAGEMENT_URL: undefined,
  });
  const old = startOld(fixture, ['record', '--broker']);
  await old.waitForOutput(/"reading"/);
  await old.stop();
  const reader = fixture.launch(['record', '--broker'], asEnv(from.settings));
  await reader.waitForOutput(/"reading"/);
  await reader.stop();
  const bound = () => servers.rabbit.manage('GET', `exchanges/%2F/${from.name}/bindings/source`);
  await expect.poll(bound).toMatchObject([{ destination: from.name }]);
});
