import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import pLimit from 'p-limit';
import { expect, onTestFinished, test } from 'vitest';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { startMonitor } from '../harness/monitor.js';
import { printedCommand } from '../harness/on-call.js';
import { sectionOf, textOf } from '../harness/pages.js';
import { temporaryDirectory } from '../services/process.js';

const cliFixture = useCliFixtures();
const SCREENFUL = 50;
const linesOf = (text: string) => text.trimEnd().split('\n');

test('of 200 pipelines, only those that need attention are named, with each cause told once', async () => {
  const { cli: withEnv, store, bucket, db } = await cliFixture({ register: false });
  const names = Array.from({ length: 200 }, (_, index) => `tenant-${String(index).padStart(3, '0')}`);
  const bucketOf = (name: string) => `${bucket}-${name.slice(-3)}`;
  // The last 30 have no bucket.
  await pLimit(8).map(names.slice(0, 170), (name) => store.client.makeBucket(bucketOf(name)));
  const file = join(temporaryDirectory('config'), 'fleet.yaml');
  writeFileSync(file, JSON.stringify({ pipelines: names.map((name) => ({ name, bucket: bucketOf(name) })) }));
  const cli = (...args: string[]) => withEnv([...args, '--config', file], { S3_BUCKET: undefined });
  await cli('migrate');
  await store.client.putObject(bucketOf('tenant-050'), 'lost', 'x');
  await store.client.putObject(bucketOf('tenant-060'), 'lost', 'x');
  await cli('pause', '--pipeline', 'tenant-060', '--reason', 'an upgrade');
  await cli('status');

  const turn = await cli('reconcile');
  expect(turn.code).not.toBe(0);
  expect(turn.stdout).toMatch(/^200 pipelines: 170 complete, 30 INCOMPLETE\n/);
  expect(turn.stdout).toMatch(/gaps +2, in tenant-050, tenant-060\n +sent +1\n.*tenant-060.*paused/s);
  const errors = linesOf(turn.stderr).filter((line) => !line.startsWith('after '));
  expect(errors).toEqual([expect.stringMatching(/^error: 30 pipelines.*tenant-170.*bucket/)]);

  const status = await cli('status');
  expect(status.code).toBe(3);
  expect(status.stdout).toMatch(
    /^30 of 200 pipelines need attention, and 1 has a warning\n.*tenant-170.*tenant-060.*Paused/s,
  );
  expect(status.stdout.match(/Problem:/g)).toHaveLength(1);
  expect(printedCommand(status.stdout, 'doctor')).toEqual(['doctor', '--pipeline', 'tenant-170', '--config', file]);
  expect(JSON.parse((await cli('status', '--json')).stdout).pipelines).toHaveLength(200);

  const doctor = await cli('doctor');
  expect(doctor.code).toBe(3);
  expect(doctor.stdout).toMatch(/^200 pipelines: 200 failed/);
  expect(doctor.stdout).toMatch(/30 pipelines.*tenant-170/);
  expect(doctor.stdout).toContain('FAILED: notification rules, store.');
  expect(doctor.stdout).toMatch(/tenant-060\n +WARN +ledger +the pipeline is paused/);
  for (const { stdout } of [turn, status, doctor]) expect(linesOf(stdout).length, stdout).toBeLessThan(SCREENFUL);
  for (const { stdout } of [turn, status]) expect(stdout).not.toContain('tenant-100');

  const monitor = await startMonitor({ DATABASE_URL: db.url }, ['--config', file]);
  onTestFinished(() => monitor.kill());
  const { body } = await monitor.get('/');
  expect(textOf(body)).toMatch(/30 of 200 pipelines need attention.*tenant-199.*tenant-060.*Paused/);
  expect(textOf(body).match(/run "doctor"/g)).toHaveLength(1);
  const banner = body.slice(body.indexOf('<h1'), body.indexOf('<section'));
  expect(textOf(banner)).toMatch(/tenant-170.*tenant-179 and 21 more/);
  expect(body).not.toContain('<figure');
  expect(body).toContain('href="./?pipeline=tenant-100"');
  const narrowed = (await monitor.get('/?pipeline=tenant-100')).body;
  expect(sectionOf(narrowed, 'tenant-100')).toContain('<figure');
  expect(textOf(narrowed)).toMatch(/tenant-100 is healthy.*30 of 200 pipelines need attention/);
  expect(narrowed.slice(narrowed.lastIndexOf('<main>'))).not.toContain('tenant-060');
});
