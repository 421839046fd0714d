import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { ALL_SETTINGS } from '../../lib/config/layers.js';
import { loadConfig } from '../../lib/config/load.js';
import { temporaryDirectory } from '../services/process.js';

const page = readFileSync(new URL('../../docs/reference/configuration.md', import.meta.url), 'utf8');

test('the manual lists every setting as the code has it, and no other', () => {
  const listed = page
    .slice(page.indexOf('## Settings'))
    .split('\n')
    .filter((line) => line.startsWith('| `'))
    .map((line) =>
      line
        .split('|')
        .slice(1, -1)
        .map((cell) => cell.trim()),
    );
  const quoted = (text) => (text ? `\`${text}\`` : '');
  expect(listed).toEqual(
    Object.entries(ALL_SETTINGS).map(([name, { alias, secret, about, ...setting }]) => [
      [name, alias].filter(Boolean).map(quoted).join(', ') + (secret ? ' (secret)' : ''),
      quoted(setting.default),
      about,
    ]),
  );
});

test("the manual's example file loads", async () => {
  const folder = temporaryDirectory('config');
  const file = join(folder, 'example.yaml');
  writeFileSync(join(folder, 'database-url'), 'postgres://127.0.0.1/events');
  writeFileSync(file, /```yaml\n(.*?)```/s.exec(page)[1].replace('/run/secrets', folder));
  expect((await loadConfig({ file })).pipelines.map(({ name }) => name)).toEqual(['uploads', 'invoices']);
});
