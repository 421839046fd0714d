import { execFileSync } from 'node:child_process';
import { expect } from 'vitest';
import type { CliFixture } from './cli-fixture.js';

/** The arguments that a shell makes of the first printed command which holds `part`. */
export function printedCommand(output: string, part: string): string[] {
  const commands = output.split('\n').flatMap((line) => /^\s*bucket-reconciler (.*)/.exec(line)?.[1] ?? []);
  const wanted = commands.find((command) => command.includes(part));
  expect(wanted, `no command with "${part}" in:\n${output}`).toBeDefined();
  return execFileSync('bash', ['-c', `printf '%s\\0' ${wanted}`], { encoding: 'utf8' })
    .split('\0')
    .slice(0, -1);
}

export const DATABASE_ONLY = { S3_BUCKET: undefined, S3_ENDPOINT: undefined, QUEUE_URL: undefined };

/** An object with an old time, as replication tools write them. */
export async function putAt({ store, bucket }: CliFixture, key: string, time: string): Promise<void> {
  const url = await store.client.presignedPutObject(bucket, key);
  const { status } = await fetch(url, { method: 'PUT', body: 'x', headers: { 'X-Minio-Source-Mtime': time } });
  expect(status).toBe(200);
}
