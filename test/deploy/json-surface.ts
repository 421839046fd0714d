import { join } from 'node:path';
import type { CliFixture } from '../harness/cli-fixture.js';
import { minioRecord } from '../harness/records.js';
import type { RunningProcess } from '../services/process.js';
import { ROOT } from './files.js';

/** The path of every field. All elements of an array count as one. */
function pathsIn(value: unknown, path = ''): string[] {
  if (Array.isArray(value)) return value.flatMap((element) => pathsIn(element, `${path}[]`));
  if (typeof value !== 'object' || value === null) return [];
  return Object.entries(value).flatMap(([name, inner]) => [`${path}.${name}`, ...pathsIn(inner, `${path}.${name}`)]);
}

const linesOf = (subject: string, value: unknown) => pathsIn(value).map((path) => `${subject} ${path}`);

/** The fields that a release prints with --json, and those of its re-emits, from a series of commands in which most have a value. */
export async function jsonLines(
  { put, remove, queue, bucket, db }: CliFixture,
  launch: (args: string[], stdin?: string) => RunningProcess,
  newerCommands: string[] = [],
): Promise<string[]> {
  const lines: string[] = [];
  async function note(line: string, child = launch([...line.split(' '), '--json'])) {
    const { stdout, stderr } = await child.exited;
    if (!stdout) throw new Error(`${line} printed nothing: ${stderr}`);
    lines.push(...linesOf(`json ${/^[a-z-]+( retry| dismiss| discard)?/.exec(line)[0]}`, JSON.parse(stdout)));
  }
  const noteAll = async (...commands: string[]) => {
    for (const line of commands) await note(line);
  };
  const contract = `--contract ${join(ROOT, 'cron/minio-contract.example.yaml')}`;

  await put('old');
  await noteAll('migrate', 'baseline', 'pause --reason test');
  await put('lost');
  await noteAll('reconcile', 'gaps dismiss --prefix lost --reason test', 'gaps retry --state dismissed');
  await db.query(
    `INSERT INTO reconciler.quarantined_message (purpose, reason, body) VALUES ('record', 'test', 'junk')`,
  );
  await Promise.all(
    ['status', 'gaps', 'doctor', 'quarantine', `audit ${contract}`, `capacity ${contract}`].map((line) => note(line)),
  );
  await noteAll('quarantine retry', 'quarantine discard --all --reason test', 'resume');
  const drill = launch(['drill', '--json']);
  await drill.waitForOutput(/waiting up to/);
  await noteAll('reconcile');
  await note('drill', drill);
  await noteAll('explain lost', 'backfill --key lost --force --yes', 'backfill --key absent --dry-run');
  await note('record', launch(['record', '-', '--json'], JSON.stringify(minioRecord(bucket, 'filed'))));
  await remove('lost');
  const removals = 'reconcile --set events=created,removed';
  await put('gone');
  await noteAll(removals);
  await remove('gone');
  await noteAll(removals, removals);
  await put('as-aws');
  await noteAll('reconcile --set dialect=aws', 'prune --dry-run', ...newerCommands);

  for (const { Body } of await queue.drain()) {
    const message = JSON.parse(Body);
    lines.push(...linesOf(`message ${message.Records[0].eventSource} ${message.Records[0].eventName}`, message));
  }
  return [...new Set(lines)].sort();
}
