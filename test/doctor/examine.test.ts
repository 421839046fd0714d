import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import pg from 'pg';
import { expect, onTestFinished, test, vi } from 'vitest';
import { loadConfig } from '../../lib/config/load.js';
import { examine } from '../../lib/doctor/examine.js';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { temporaryDirectory } from '../services/process.js';

const cliFixture = useCliFixtures();

test('ten times the pipelines read no more than ten times the rows', async () => {
  const query = vi.spyOn(pg.Client.prototype, 'query');
  onTestFinished(() => query.mockRestore());

  async function rowsRead(length: number) {
    const { cli, env, bucket } = await cliFixture({ register: false, env: { S3_BUCKET: undefined } });
    const file = join(temporaryDirectory('config'), 'fleet.yaml');
    const pipelines = Array.from({ length }, (_, index) => ({ name: `p${index}`, bucket, prefix: `${index}/` }));
    writeFileSync(file, JSON.stringify({ pipelines }));
    expect(await cli(['migrate', '--config', file])).toMatchObject({ code: 0 });
    const offline = { ...env, QUEUE_URL: undefined, RECONCILER_MODE: 'observe' };
    const config = await loadConfig({ file, env: offline });
    query.mockClear();
    const examined = await examine(config);
    const ledgers = examined.pipelines.map(({ checks }) => checks.find(({ name }) => name === 'ledger')?.result);
    expect(ledgers).toEqual(Array(length).fill('pass'));
    return query.mock.settledResults.reduce((sum, { value }) => sum + value.rows.length, 0);
  }

  const few = await rowsRead(4);
  expect(few).toBeGreaterThan(4);
  expect(await rowsRead(40)).toBeLessThanOrEqual(10 * few);
});
