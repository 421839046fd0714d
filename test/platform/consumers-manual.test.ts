import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { describe, expect, test } from 'vitest';
import { useEngineFixtures } from '../harness/engine-fixture.js';
import { useTappedMinio } from '../harness/tapped-minio.js';
import { runProgram, temporaryDirectory } from '../services/process.js';

const ROOT = fileURLToPath(new URL('../..', import.meta.url));
const MANUAL = readFileSync(join(ROOT, 'docs/reference/consumers.md'), 'utf8');
const example = (language: string) => MANUAL.split(`\`\`\`${language}\n`)[1].split('```')[0];

/** Each saves the manual's code beside a loop that feeds it lines, and gives the command that runs them. */
const CONSUMERS = {
  async TypeScript(directory: string) {
    mkdirSync(join(directory, 'node_modules'));
    symlinkSync(ROOT, join(directory, 'node_modules/bucket-reconciler'));
    for (const name of ['pg', '@types'])
      symlinkSync(join(ROOT, 'node_modules', name), join(directory, 'node_modules', name));
    writeFileSync(join(directory, 'consumer.mts'), example('ts'));
    const options = ['--strict', '--skipLibCheck', '--module', 'nodenext', '--types', 'node'];
    await runProgram(process.execPath, [join(ROOT, 'node_modules/.bin/tsc'), ...options, 'consumer.mts'], {
      cwd: directory,
    });
    const loop = `
      import { readFileSync } from 'node:fs';
      import pg from 'pg';
      import { consume } from './consumer.mjs';
      const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL, allowExitOnIdle: true });
      for (const line of readFileSync(0, 'utf8').split('\\n')) await consume(pool, line).catch(() => console.log('failed'));`;
    return [process.execPath, '--input-type=module', '--eval', loop];
  },
  async Python(directory: string) {
    writeFileSync(join(directory, 'consumer.py'), example('python'));
    const loop = `
import os, sys, psycopg2, consumer
connection = psycopg2.connect(os.environ["DATABASE_URL"])
for line in sys.stdin:
    try:
        consumer.consume(connection, line)
    except psycopg2.Error:
        print("failed")`;
    // The Python that Debian's python3-psycopg2 is for.
    return ['/usr/bin/python3', '-c', loop];
  },
};

const tappedBucket = useTappedMinio();

describe.each(Object.keys(CONSUMERS))("the manual's %s consumer", (language) => {
  const engineFixture = useEngineFixtures();

  test('works once for each write, skips duplicates, and gets again what it failed on', async () => {
    const source = await tappedBucket();
    const { client, bucket, put, remove, eventOf } = source;
    const { database, run, sent, gaps } = await engineFixture(source, { name: 'uploads', confirm: 'consumer' });
    await database.query("CREATE TABLE thumbnail_job (key text CONSTRAINT fussy CHECK (key <> 'hard'))");
    const cwd = temporaryDirectory('consumer');
    const [program, ...args] = await CONSUMERS[language](cwd);
    const consume = (messages: object[]) => {
      const stdin = messages.map((each) => JSON.stringify('s3' in each ? { Records: [each] } : each)).join('\n');
      return runProgram(program, args, { cwd, stdin, env: { DATABASE_URL: database.url } });
    };

    const [prompt, late, hard] = [await put('dir/a b+é'), await put('late'), await put('hard')];
    const tagging = await eventOf(() => client.setObjectTagging(bucket, 'late', { colour: 'red' }));
    await put('.bucket-reconciler-drill/canary');
    const others = [tagging, await remove('absent'), { Event: 's3:TestEvent' }];
    expect(await consume([prompt, hard, prompt, ...others])).toBe('failed\n');

    await database.query('ALTER TABLE thumbnail_job DROP CONSTRAINT fussy');
    expect(await run()).toMatchObject({ sent: 3 });
    expect(await consume([...sent(), late, hard, ...sent()])).toBe('');
    expect(await database.query('SELECT key FROM thumbnail_job ORDER BY key')).toEqual(
      ['dir/a b+é', 'hard', 'late'].map((key) => ({ key })),
    );
    expect(await gaps()).toMatchObject(Array(3).fill({ state: 'repaired' }));
  });
});

describe("the manual's re-emit", () => {
  const engineFixture = useEngineFixtures();

  test('is what a run sends', async () => {
    const source = await tappedBucket();
    const { run, sink, database } = await engineFixture(source);
    await database.query("UPDATE reconciler.coverage SET since = '2020-01-01'");
    const headers = { 'Content-Type': 'image/jpeg', 'X-Amz-Meta-Album': 'pets' };
    await source.put('photos/a cat.jpg', 'x', { ...headers, 'X-Minio-Source-Mtime': '2026-03-10T12:00:00.123Z' });
    await run();
    const shown = example('json').replaceAll('uploads', source.bucket).replace('"42"', '"1"');
    const parse = (text: string) =>
      JSON.parse(text, (name, value) => (/^x-(amz|minio)-/.test(name) ? typeof value : value));
    expect(parse(sink.requests[0].body)).toEqual(parse(shown));
  });
});
