import { readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';

/** The folders of each row of the manual's table, from the top. */
const LAYERS = readFileSync('docs/architecture.md', 'utf8')
  .split('\n')
  .filter((line) => /^\| `(lib|jobs)\//.test(line))
  .map((line) => [...line.split('|')[1].matchAll(/`(.*?)`/g)].map(([, folder]) => folder));

const folderOf = (path: string) => /^(jobs|lib\/[^/]+)\//.exec(path)?.[0];
const layerOf = (path: string) => LAYERS.findIndex((folders) => folders.includes(folderOf(path)));

const sources = ['lib', 'jobs']
  .flatMap((root) => readdirSync(root, { recursive: true }).map((file) => join(root, file)))
  .filter((file) => file.endsWith('.ts') && file !== 'lib/index.ts')
  .map((file) => {
    const text = readFileSync(file, 'utf8');
    const targets = [...text.matchAll(/(?:from |import\()'(\.[^']+)\.js'/g)];
    return { file, text, imports: targets.map(([, target]) => `${join(dirname(file), target)}.ts`) };
  });

test('the manual lists every folder', () => {
  expect(LAYERS.flat().sort()).toEqual([...new Set(sources.map(({ file }) => folderOf(file)))].sort());
});

test('a folder imports only from the rows below its own', () => {
  const wrong = sources.flatMap(({ file, imports }) =>
    imports
      .filter((target) => folderOf(target) !== folderOf(file) && layerOf(target) <= layerOf(file))
      .map((target) => `${file} imports ${target}`),
  );
  expect(wrong).toEqual([]);
});

test('no files import each other in a circle', () => {
  const importsOf = new Map(sources.map(({ file, imports }) => [file, imports]));
  const cleared = new Set();
  function visit(file: string, path: string[]) {
    if (cleared.has(file)) return;
    expect(path, `${file} imports itself`).not.toContain(file);
    for (const target of importsOf.get(file) ?? []) visit(target, [...path, file]);
    cleared.add(file);
  }
  for (const file of importsOf.keys()) visit(file, []);
});

test('every query is in lib/db', () => {
  const querying = sources.filter(({ text }) => /from '(kysely|pg)'/.test(text));
  expect(new Set(querying.map(({ file }) => folderOf(file)))).toEqual(new Set(['lib/db/']));
});
