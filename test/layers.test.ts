import { readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';

const LAYERS = [
  ['support'],
  ['config'],
  ['model'],
  ['messages'],
  ['store', 'db', 'transports'],
  ['pipelines'],
  ['scan', 'send', 'table'],
  ['feed'],
  ['tasks', 'monitor', 'checks'],
];

const folderOf = (path: string) => path.split('/')[1];
const layerOf = (path: string) => LAYERS.findIndex((folders) => folders.includes(folderOf(path)));

const sources = readdirSync('lib', { recursive: true })
  .map((file) => join('lib', file))
  .filter((file) => file.endsWith('.ts') && file !== 'lib/index.ts')
  .map((file) => ({ file, text: readFileSync(file, 'utf8') }));

test('imports point one way', () => {
  const upward = sources.flatMap(({ file, text }) =>
    [...text.matchAll(/(?:from |import\()'(\.[^']+)'/g)]
      .map(([, target]) => join(dirname(file), target))
      .filter((target) => layerOf(target) < 0 || layerOf(target) > layerOf(file))
      .map((target) => `${file} imports ${target}`),
  );
  expect(sources.length).toBeGreaterThan(50);
  expect(upward).toEqual([]);
});

test('every query is in lib/db', () => {
  const querying = sources.filter(({ text }) => /from '(kysely|pg)'/.test(text));
  expect(new Set(querying.map(({ file }) => folderOf(file)))).toEqual(new Set(['db']));
});
