import { existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import * as library from '../../lib/index.js';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { startMonitor } from '../harness/monitor.js';
import { startWatch } from '../harness/watching.js';
import { run, start } from '../services/binary.js';
import { runProgram, temporaryDirectory } from '../services/process.js';
import { COMMANDS, usageOf } from './commands.js';
import { ROOT, readProjectFile } from './files.js';
import { freeze } from './freeze.js';
import { jsonLines } from './json-surface.js';
import { commandLines, EXIT_CODES, exportLines, serverLines, settingLines, sqlLines } from './surface.js';

// When one of these fails over a change that you meant, run "npm run snapshot" and commit the difference.

const cliFixture = useCliFixtures();

test('the public surface, and the schema of this version, are as their snapshots have them', async () => {
  const fixture = await cliFixture({ register: false });
  const launch = (args: string[], stdin?: string) => start(args, { env: fixture.env, stdin });
  const rows = join(temporaryDirectory(), 'rows.csv');
  writeFileSync(rows, 'key\nold\nabsent\n');
  const printed = jsonLines(fixture, launch, [
    'report --from 1h',
    'explain lost old',
    'retire-feed',
    `check --rows ${rows}`,
    `check --orphans --rows ${rows}`,
  ]);
  const { db, env, startRelay } = await cliFixture({ register: false });
  expect(await run(['migrate'], { env: { DATABASE_URL: db.url } })).toMatchObject({ code: 0 });
  const frozen = await freeze(db);
  const { version } = JSON.parse(readProjectFile('package.json'));
  const file = `released/${version}.sql`;
  // Never written twice, so that taking a new snapshot cannot bless an edit to a released migration.
  if (existsSync(join(ROOT, 'test/deploy', file)))
    expect(frozen, `the schema of ${version} is frozen: see "Releases" in docs/development.md`).toBe(
      readProjectFile(`test/deploy/${file}`),
    );
  else await expect(frozen).toMatchFileSnapshot(file);

  // A metric shows its labels only when it has a subject.
  await db.query(`${frozen}; UPDATE reconciler.check_result SET detail = '{"detectionMs": 1}'`);
  // A deleted bucket hides its drill, so only the first stays deleted.
  await db.query('UPDATE reconciler.pipeline SET bucket_deleted_at = NULL WHERE id > 1');
  const [relay, monitor, watch] = await Promise.all([startRelay(), startMonitor(env), startWatch([], env)]);
  for (const child of [monitor, watch]) onTestFinished(() => child.kill());
  const sections = [
    commandLines(),
    Object.entries(EXIT_CODES).map(([meaning, code]) => `exit ${code} ${meaning}`),
    settingLines(),
    await sqlLines(db),
    await serverLines('relay', relay.url),
    await serverLines('monitor', monitor.url),
    await serverLines('watch', watch.url),
    exportLines(),
    await printed,
  ];
  await expect(sections.map((lines) => `${lines.join('\n')}\n`).join('\n')).toMatchFileSnapshot('surface.txt');
});

/** A flag that means the same in several commands is explained once. */
function reference(): string {
  const rowOf = ({ flags, description, defaultValue }) =>
    `| \`${flags}\` | ${description}${defaultValue === undefined ? '' : `; by default \`${defaultValue}\``} |`;
  const rows = COMMANDS.flatMap(({ command }) => command.options.map(rowOf));
  const uses = (row: string) => rows.filter((each) => each === row).length;
  const isShared = (row: string) => uses(row) > 1 && uses(row) < COMMANDS.length;
  const table = (lines: string[]) =>
    lines.length > 0 && ['| flag | meaning |\n| --- | --- |', ...new Set(lines)].join('\n');
  const section = (each) => {
    const { options } = each.command;
    const text = each.command.description();
    const shared = options
      .filter((option) => isShared(rowOf(option)))
      .map(({ long, mandatory }) => `\`${long}\`${mandatory ? ' (required)' : ''}`);
    return [
      `## \`${usageOf(each)}\``,
      `${text[0].toUpperCase()}${text.slice(1)}.${shared.length > 0 ? ` Takes ${shared.join(', ')}.` : ''}`,
      table(options.map(rowOf).filter((row) => uses(row) === 1)),
    ];
  };
  return [
    '## Flags of every command',
    table(rows.filter((row) => uses(row) === COMMANDS.length)),
    '## Flags of several commands',
    table(rows.filter(isShared)),
    ...COMMANDS.flatMap(section),
  ]
    .filter(Boolean)
    .join('\n\n');
}

test('the manual has every command, flag, exit code and export', async () => {
  const page = readProjectFile('docs/reference/commands.md').replace(
    /## Flags of every command.*(?=\n\n## The library)/s,
    reference,
  );
  const biome = join(ROOT, 'node_modules/.bin/biome');
  const formatted = await runProgram(biome, ['format', '--stdin-file-path=commands.md'], { cwd: ROOT, stdin: page });
  await expect(formatted).toMatchFileSnapshot('../../docs/reference/commands.md');

  expect(page.match(/(?<=^\| )\d(?= )/gm)?.map(Number)).toEqual(Object.values(EXIT_CODES));
  expect(page.match(/(?<=^### `)\w+(?=\()/gm)?.sort()).toEqual(Object.keys(library).sort());
});
