import { readdirSync, writeFileSync } from 'node:fs';
import { delimiter, dirname, join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { parse, stringify } from 'yaml';
import { codeBlocks, RULES_FILE } from '../harness/alert-rules.js';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { DUMMY_AWS_ENV } from '../services/aws.js';
import { BINARY } from '../services/binary.js';
import { startMinio } from '../services/minio.js';
import { runProgram, startProcess, temporaryDirectory } from '../services/process.js';
import { findProgram } from '../services/programs.js';

const cliFixture = useCliFixtures();
const RUNBOOKS = readdirSync('docs/runbooks').map((file) => `docs/runbooks/${file}`);
const promtool = async (...args: string[]) => runProgram(await findProgram('promtool'), args);
const blocksOf = (files: string[], language: string) => files.flatMap((file) => codeBlocks(file, language));

function checkRules(text: string): Promise<string> {
  const file = join(temporaryDirectory('rules'), 'rules.yaml');
  writeFileSync(file, text);
  return promtool('check', 'rules', '--lint-fatal', file);
}

test('every alert fires and stays silent as its promtool tests say', async () => {
  expect(await promtool('check', 'rules', '--lint-fatal', RULES_FILE)).toContain('SUCCESS');
  expect(await promtool('test', 'rules', 'cron/alerts/rules.test.yaml')).toContain('SUCCESS');
});

test("the manual's way to adapt the rules gives valid rules", async () => {
  const adapted = await runProgram('sh', ['-c', codeBlocks('docs/operations/monitoring.md', 'sh')[0] as string]);
  const [limit, alert] = parse(adapted).groups[0].rules;
  expect(limit.expr).toBe('vector(20000)');
  expect(alert).toMatchObject({
    labels: { owner: 'ingest' },
    annotations: { runbook_url: expect.stringMatching(/^https:.*\.md$/) },
  });
  expect(await checkRules(adapted)).toContain('SUCCESS');
});

test('the PromQL of the runbooks and the manual is valid', async () => {
  const queries = blocksOf([...RUNBOOKS, 'docs/operations/monitoring.md'], 'promql');
  const rules = queries.map((expr, index) => ({ record: `query_${index}`, expr }));
  expect(await checkRules(stringify({ groups: [{ name: 'docs', rules }] }))).toContain(
    `SUCCESS: ${queries.length} rules`,
  );
});

test("the runbooks' bucket-reconciler, mc and SQL commands run as written", { timeout: 600_000 }, async () => {
  const store = await startMinio();
  onTestFinished(store.stop);
  const { bucket, db, env, queue, put, reconcile } = await cliFixture({ store });
  await put('lost');
  await reconcile();
  const [event] = await queue.bodies();
  await db.query("INSERT INTO reconciler.quarantined_message (purpose, reason, body) VALUES ('forward', '', $1)", [
    Buffer.from(JSON.stringify(event)),
  ]);

  const home = temporaryDirectory('runbooks');
  writeFileSync(join(home, 'bucket-reconciler'), `#!/bin/sh\nexec '${process.execPath}' '${BINARY}' "$@"\n`, {
    mode: 0o755,
  });
  const shell = {
    ...DUMMY_AWS_ENV,
    ...env,
    HOME: home,
    PATH: [home, dirname(await findProgram('mc')), process.env.PATH].join(delimiter),
    PIPELINE: bucket,
    ALIAS: 'east',
    MC_HOST_east: store.endpoint.replace('//', `//${store.accessKey}:${store.secretKey}@`),
  };
  const commands = new Set(blocksOf(RUNBOOKS, 'sh').flatMap((block) => block.split('\n')));
  for (const command of [...commands].filter((line) => !line.startsWith('kubectl '))) {
    const child = startProcess('sh', ['-uc', `exec ${command}`], { env: shell });
    if (command.startsWith('bucket-reconciler drill')) await child.waitForOutput(/waiting/).then(() => reconcile());
    const { code } = await child.exited;
    // 3 is a finding: this bucket has no notification rule, and its coverage began only now.
    expect.soft(/ (doctor|report)/.test(command) ? [0, 3] : [0], `${command}\n${child.output()}`).toContain(code);
  }
  for (const statement of blocksOf(RUNBOOKS, 'sql'))
    await expect(db.query(statement), statement).resolves.toBeInstanceOf(Array);
});
