import { readdirSync } from 'node:fs';
import { describe, test } from 'vitest';
import { run, start, waitFor } from '../services/binary.js';
import { startMinio } from '../services/minio.js';
import { createDatabase } from '../services/postgres.js';
import { freePort, temporaryDirectory } from '../services/process.js';
import { findProgram } from '../services/programs.js';
import { contractWith } from '../standard/audit/fixtures.js';

const capacity = { peakRate: 10, maxOutage: '4s', drainRate: 50, storage: '1GiB' };

async function rehearsal(contract: string, release?: string) {
  return ['capacity', '--contract', contract, '--rehearse', await findProgram('minio', { version: release })];
}

describe('the rehearsal', { concurrent: true }, () => {
  test('measures every scenario, leaves nothing behind, and becomes evidence for its release alone', async ({
    expect,
    onTestFinished,
  }) => {
    const webhook = { endpoint: `http://127.0.0.1:${await freePort()}`, queueLimit: 200 };
    const minio = await startMinio({ webhook, env: { MINIO_API_SYNC_EVENTS: 'off' } });
    onTestFinished(() => minio.stop());
    await minio.subscribe(await minio.createBucket('uploads'));
    const database = await createDatabase();
    const env = { ...minio.env, S3_BUCKET: 'uploads', TMPDIR: temporaryDirectory(), DATABASE_URL: database.url };
    const contract = contractWith({ queueLimit: 200, queueStorage: minio.queueDir, capacity });
    await run(['migrate'], { env });
    const { code, stdout } = await run([...(await rehearsal(contract)), '--json'], { env });
    const { rehearsal: measured } = JSON.parse(stdout);

    expect(measured).toMatchObject({
      release: 'RELEASE.2025-01-20T14-49-07Z',
      shortened: false,
      outage: { holds: true, lost: 0 },
      overflow: { holds: true, written: 300, queued: 200, lost: 100, oldestLost: 0 },
      restart: { holds: true, queued: 200, lost: 0 },
    });
    expect(measured.overflow.diskBytes).toBeLessThanOrEqual(200 * 4096);
    expect(measured.overflow.fileBytes).toBeGreaterThan(200 * 500);
    expect(measured.synchronous.map((row) => [row.situation, row.queueDir, row.succeeded, row.delivered])).toEqual([
      ['target up', true, 20, 20],
      ['target down', true, 20, 20],
      ['queue full', true, 20, 0],
      ['during recovery', true, 20, 20],
      ['target down', false, 20, 0],
      ['target back, taking 100ms', false, 20, 20],
    ]);
    expect(measured.synchronous.at(-1).medianMs).toBeGreaterThanOrEqual(99);
    expect([code, readdirSync(env.TMPDIR)]).toEqual([0, []]);

    await database.query(
      `INSERT INTO reconciler.check_result (kind, pipeline_id, passed, detail)
       SELECT 'drill', id, true, '{"detectionMs": 1000, "maxIntervalMs": 900000}' FROM reconciler.pipeline`,
    );
    const report = (path: string) => run(['audit', '--report', '--contract', path], { env });
    expect(await report(contract)).toMatchObject({
      code: 0,
      stdout: expect.stringContaining('| filling and draining | pass |'),
    });
    const upgraded = contractWith({ release: 'RELEASE.2025-04-22T22-12-26Z' }, contract);
    expect((await report(upgraded)).stdout).toContain(
      '| rehearsal | UNVERIFIED | stale: the stored result is for another release',
    );
  });

  test('shows the loss that the arithmetic predicts, on the oldest release', async ({ expect }) => {
    const { code, stdout } = await run(await rehearsal(contractWith({ queueLimit: 10, capacity }), '2023.08.23'));
    expect(stdout).toMatch(/peak across an outage +fail +4s down .*: 10 queued; .* [1-9]\d+ of \d+ lost/);
    expect(stdout).toMatch(/FAIL: the queue limit is too small.*\nFAIL: a scenario of the rehearsal does not hold/);
    expect(code).toBe(3);
  });

  test('cleans up when it is stopped', async ({ expect }) => {
    const env = { TMPDIR: temporaryDirectory() };
    const running = start([...(await rehearsal(contractWith({}))), '--full-scale'], { env });
    await waitFor(() => readdirSync(env.TMPDIR, { recursive: true }).some((name) => String(name).endsWith('.event')));
    process.kill(running.pid, 'SIGTERM');
    expect(await running.exited).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('the rehearsal was stopped'),
    });
    expect(readdirSync(env.TMPDIR)).toEqual([]);
  });
});
