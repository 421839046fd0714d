import { expect, onTestFinished, test } from 'vitest';
import { CANARY_FOLDER } from '../../lib/model/keys.js';
import { datePrefixes } from '../../lib/model/layout.js';
import { useEngineFixtures } from '../harness/engine-fixture.js';
import { nextMillisecond } from '../harness/tapped-minio.js';
import { startGateway } from '../services/gateway.js';
import { sharedMinio } from '../services/minio.js';

const engineFixture = useEngineFixtures();
const between = (template: string, zone: string, from: string, to: string) =>
  datePrefixes(template, zone, Date.parse(from), Date.parse(to));

test.each([
  ['a new year', 'UTC', '2025-12-31T23:59Z', '2026-01-01T00:00Z', ['12-31T23', '01-01T00']],
  ['a quarter-hour zone', 'Asia/Kathmandu', '2026-03-01T18:14Z', '2026-03-01T18:16Z', ['03-01T23', '03-02T00']],
  ['a skipped hour', 'Europe/Berlin', '2026-03-29T00:50Z', '2026-03-29T01:10Z', ['03-29T01', '03-29T03']],
  ['a repeated hour', 'Europe/Berlin', '2026-10-25T00:50Z', '2026-10-25T02:10Z', ['10-25T02', '10-25T03']],
  [
    'a half-hour change',
    'Australia/Lord_Howe',
    '2026-10-03T15:20Z',
    '2026-10-03T16:05Z',
    ['10-04T01', '10-04T02', '10-04T03'],
  ],
  [
    'a change that goes back a day',
    'America/Santiago',
    '2026-04-05T02:50Z',
    '2026-04-05T04:05Z',
    ['04-04T23', '04-05T00'],
  ],
])('%s', (_, zone, from, to, expected) => {
  expect(between('{MM}-{dd}T{HH}', zone, from, to)).toEqual(expected);
});

test('a window with too many dates lists everything', () => {
  expect(between('{yyyy}/{MM}/{dd}/', 'UTC', '2026-01-01', '2026-02-28')).toHaveLength(59);
  expect(between('{yyyy}/{MM}/{dd}/{HH}/', 'UTC', '2026-01-01', '2026-02-28')).toBeUndefined();
  expect(between('{yyyy}/', 'UTC', '1970-01-01', '2026-02-28')).toBeUndefined();
});

test('a windowed run lists its dates and the drill folder, and a full run finds a late write under an old date', async () => {
  const store = sharedMinio();
  const bucket = await store.createBucket();
  const gateway = await startGateway(store.endpoint);
  onTestFinished(gateway.stop);
  const settings = { prefix: 'events/{yyyy}/{MM}/{dd}/', timeZone: 'Pacific/Kiritimati', mode: 'observe' };
  const { run, gaps } = await engineFixture({ ...store, endpoint: gateway.url, bucket }, settings);
  await run();
  const today = new Date(Date.now() + 14 * 3_600_000).toISOString().slice(0, 10).replaceAll('-', '/');
  const [canary, late, fresh] = [`events/${CANARY_FOLDER}a`, 'events/2020/01/01/a', `events/${today}/a`];
  for (const key of [canary, late, fresh]) await store.client.putObject(bucket, key, 'x');
  await nextMillisecond();

  gateway.requests.length = 0;
  expect(await run({}, { dryRun: true })).toMatchObject({ full: false, listed: 2 });
  expect(await run()).toMatchObject({ full: false, listed: 2 });
  expect(gateway.requests.filter(({ path }) => /prefix=events%2F(&|$)/.test(path))).toEqual([]);
  expect(await gaps()).toMatchObject([{ key: canary }, { key: fresh }]);

  expect(await run({}, { full: true })).toMatchObject({ listed: 3, gaps: 1 });
});
