import { parse } from 'csv-parse/sync';
import { expect, test } from 'vitest';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { DATABASE_ONLY } from '../harness/on-call.js';

const cliFixture = useCliFixtures();

/** Open gaps, written a day apart from 2026-03-01; the first is breached. */
async function withGaps(keys: string[]) {
  const fixture = await cliFixture();
  await fixture.db.query(
    `INSERT INTO reconciler.gap (pipeline_id, key, version_id, kind, etag, written_at, found_by, detection_latency,
       latency_is_bound, max_interval)
     SELECT p.id, key, '', 'created', 'e', '2026-03-01Z'::timestamptz + (n - 1) * interval '24h', 'scheduled',
       CASE n WHEN 1 THEN interval '1h' ELSE '3m' END, false, '15m'
     FROM reconciler.pipeline p, unnest($1::text[]) WITH ORDINALITY AS k (key, n) ORDER BY n`,
    [keys],
  );
  const gaps = (...args: string[]) => fixture.cli(['gaps', ...args], DATABASE_ONLY);
  const keysOf = async (...args: string[]) => JSON.parse((await gaps('--json', ...args)).stdout).map(({ key }) => key);
  return { db: fixture.db, gaps, keysOf };
}

test('a key is text: no pattern in a prefix, no formula in CSV, no escape in a terminal', async () => {
  const keys = ['100%/a', '100x/a', 'a_b', 'axb', '=cmd|"x",1', '\u001b[2Jgone\nforged', 'a;=1+1'];
  const { gaps, keysOf } = await withGaps(keys);
  const [percent, underscore, all, csv, table] = await Promise.all([
    keysOf('--prefix', '100%'),
    keysOf('--prefix', 'a_'),
    keysOf(),
    gaps('--csv'),
    gaps(),
  ]);
  expect([percent, underscore, all]).toEqual([['100%/a'], ['a_b'], keys.toReversed()]);
  const cells = parse(csv.stdout, { columns: true }).map(({ key }) => key);
  expect(cells.slice(0, 3)).toEqual(['a;=1+1', '\\u001b[2Jgone\\u000aforged', `'=cmd|"x",1`]);
  expect(csv.stdout).toContain('"a;=1+1"');
  expect(table.stdout).not.toContain('\u001b');
  expect(table.stdout.trimEnd().split('\n')).toHaveLength(keys.length + 1);
  expect(table.stderr).toContain('runs of');
});

test('filters select, across pages', async () => {
  const keys = Array.from({ length: 4100 }, (_, n) => `k${n}`);
  const { keysOf, gaps } = await withGaps(keys);
  const [all, span, breached, none, limited, wrong] = await Promise.all([
    keysOf(),
    keysOf('--from', '2026-03-02', '--to', '2026-03-04'),
    keysOf('--breached'),
    keysOf('--state', 'sent,late'),
    gaps('--limit', '2'),
    gaps('--state', 'opne'),
  ]);
  expect([all, span, breached, none]).toEqual([keys.toReversed(), ['k2', 'k1'], ['k0'], []]);
  expect(limited.stderr).toContain('the last 2 of 4,100 gaps');
  expect(wrong).toMatchObject({ code: 2, stderr: expect.stringContaining('open, sent') });
});

test('dismiss and retry change only what the filter takes in, and are logged', async () => {
  const { gaps, keysOf, db } = await withGaps(['a/1', 'a/2', 'b/1']);
  const refused = await Promise.all([
    gaps('dismiss', '--prefix', 'a/'),
    gaps('dismiss', '--reason', 'no filter'),
    gaps('--prefix', 'a/', 'dismiss', '--state', 'open', '--reason', 'the filter is misplaced'),
    gaps('retry', '--state', 'repaired'),
  ]);
  expect(refused.map(({ code }) => code)).toEqual([2, 2, 2, 2]);

  await gaps('dismiss', '--prefix', 'a/', '--reason', 'test data', '--by', 'night shift');
  expect((await gaps('retry')).stdout).toContain('nothing changed: no exhausted gap matches');
  expect((await gaps('retry', '--state', 'dismissed', '--breached')).stdout).toContain('reopened 1 gap');
  expect(await keysOf('--state', 'open')).toEqual(['b/1', 'a/1']);
  expect(await db.query('SELECT * FROM reconciler.operator_actions ORDER BY id')).toMatchObject([
    { action: 'gaps dismiss', actor: 'night shift', reason: 'test data', detail: { gaps: 2, prefix: 'a/' } },
    { action: 'gaps retry', detail: { gaps: 1, breached: true } },
  ]);
});
