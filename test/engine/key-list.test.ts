import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { readingsOf, readKeyList } from '../../lib/engine/key-list.js';
import { csvLine } from '../../lib/support/text.js';
import { temporaryDirectory } from '../services/process.js';

const file = join(temporaryDirectory('keys'), 'keys.csv');

async function keysIn(content: string | Buffer, options = {}) {
  writeFileSync(file, content);
  return (await readKeyList(file, 'uploads', options)).keys;
}

test.each([
  ['a key a line', 'a,b.txt\n\né/007\na,b.txt'],
  ['a BOM and CRLF', '\uFEFFa,b.txt\r\né/007\r\n\r\n'],
  ['CR alone', 'a,b.txt\ré/007\r'],
  ['UTF-16', Buffer.from('\uFEFFa,b.txt\r\né/007\r\n', 'utf16le')],
  ['URIs', 's3://uploads/a,b.txt\n "s3://uploads/é/007"\n'],
  ['one column under a title', 'Missing files, March\n\nKey\na,b.txt\né/007\n'],
  ['CSV', 'size,key\n1,"a,b.txt"\n,\n2, é/007\n'],
  [
    'semicolons under a title',
    'sep=;\nMissing "files;;\n;;\nBucket;"Object Key";Name\nuploads;a,b.txt;x\nuploads;é/007\n',
  ],
  ['tabs and another name', 'Size\tFile name\n1\ta,b.txt\n2\té/007\n'],
  ['two exports joined', 'key,size\n"a,b.txt",1\nkey,size\né/007,2\n'],
])('%s', async (_form, content) => {
  expect(await keysIn(content)).toEqual(['a,b.txt', 'é/007']);
});

test.each([
  [['first', 'key', 'name']],
  [['my file.txt', 'key', 'b']],
  [['in/a', 'by,name,date']],
  [['sorted|name|2026.csv', 'b']],
])('keys that look like a title or a header are keys: %j', async (keys) => {
  expect(await keysIn(keys.join('\n'))).toEqual(keys);
});

test('a key is tried as it is before its accents are composed', () => {
  expect(readingsOf('e\u0301')).toEqual(['e\u0301', 'é']);
});

test.each([
  ['key\n\n', 'holds no key'],
  ['a\ns3://other/b\n', 'line 2 is of bucket other'],
  ['title\nbucket,key\nother,b\n', 'line 3 is of bucket other'],
  ['key,size\na,b.txt,1\n', 'line 2 has more cells'],
  ['key,size\n"a,1\n', 'not valid CSV'],
  [`a\n${'é'.repeat(513)}`, 'line 2 is no key'],
  [Buffer.from('caf\xe9', 'latin1'), 'save it as UTF-8'],
])('%j is refused', async (content, reason) => {
  await expect(keysIn(content)).rejects.toThrow(reason);
});

test.each(['\r\n', '\r\r\n', '\r'])('a long list keeps its lines where a chunk ends within %j', async (end) => {
  const keys = Array.from({ length: 40_000 }, (_, number) => `k${number}`);
  expect(await keysIn(`key,size${end}${keys.map((key) => `${key},1${end}`).join('')}`)).toEqual(keys);
});

test('a list past the limit is refused', async () => {
  await expect(keysIn('k\n'.repeat(500_001))).rejects.toThrow('more than 500,000 keys');
});

test.each(['=1+1', "'@x", ' padded ', 'two\nlines', 'a "b";c'])('%j is read back from the CSV of gaps', async (key) => {
  const [read] = await keysIn(`id,key\n${csvLine([1, key])}\n`);
  expect(readingsOf(read)).toContain(key);
});

const THREE = ['in/plain.csv', 'in/q1 report.csv', 'in/c++.txt'];

test.each([
  ['aws-keys-array.json', {}, THREE],
  ['mc-ls.jsonl', {}, THREE],
  ['s3api-list-objects.json', {}, ['in/c++.txt', 'in/plain.csv', 'in/q1 report.csv']],
  ['athena-path.csv', {}, THREE],
  ['rclone-lsf.txt', {}, [...THREE, 'in/']],
  ['name-and-path.csv', {}, ['in/plain.csv']],
  ['name-and-path.csv', { column: 'NAME' }, ['plain.csv']],
  ['name-and-path.csv', { column: '1' }, ['plain.csv']],
  ['athena-inventory.csv', { encoded: true }, ['in/plain.csv', 'in/dt=2026-12-20/part-0.csv', 'in/q1 report.csv']],
  ['athena-twin.csv', {}, ['in/x+y.csv']],
  ['athena-twin.csv', { encoded: true }, ['in/x y.csv']],
  ['batch-manifest.csv', { encoded: true }, THREE],
  ['batch-manifest.csv', { encoded: true, column: '2' }, THREE],
])('%s is read with %j', async (name, options, keys) => {
  expect((await readKeyList(`test/engine/samples/key-lists/${name}`, 'files', options)).keys).toEqual(keys);
});

test.each([
  ['[{"Key": "a", "Name": "x"}, {"key": "b/c", "bucket": "uploads"}]', {}, ['a', 'b/c']],
  ['[\n{"Path":"b/c","Name":"c","IsDir":false},\n{"Path":"b","Name":"b","IsDir":true}\n]', {}, ['b/c', 'b/']],
  ['[{"id": 1, "source": "s3://uploads/a+b"}]', { column: 'source', encoded: true }, ['a b']],
  ['// exported today\n{"key": "a"}\n{"key": "b"}', {}, ['a', 'b']],
  ['[draft] a.txt\n{b}.txt', {}, ['[draft] a.txt', '{b}.txt']],
  ['name,path\nb/c,/mnt/b/c\nd,\ne,s3://uploads/b/e', {}, ['b/c', 'd', 'b/e']],
  ['path,name\nb/c,My report', {}, ['b/c']],
  ['Lost\nid;file.src\n1;a,b', { column: 'file.src' }, ['a,b']],
  ['source\na,b', { column: 'source' }, ['a,b']],
  ['1\ta,b\n2\tc', { column: '2' }, ['a,b', 'c']],
  [gzipSync('a\nb\n'), {}, ['a', 'b']],
  [`${'%C3%A9'.repeat(512)}\n`, { encoded: true }, ['é'.repeat(512)]],
])('list %# is read', async (content, options, keys) => {
  expect(await keysIn(content, options)).toEqual(keys);
});

test.each([
  ['["a", 7]', {}, 'element 2 has no key'],
  ['["a",', {}, 'is not valid JSON'],
  ['{\n"Contents": []}', {}, 'holds no key'],
  ['[{"key": "a", "bucket": "other"}]', {}, 'element 1 is of bucket other'],
  ['["a"]', { column: 'key' }, 'element 1 has no field "key"'],
  ['name,path\nc,b/', {}, 'line 2 has a path that does not end in its name'],
  ['id,key\n1,a', { column: 'kye' }, 'has no column "kye"'],
  ['id,key\n1,a', { column: '3' }, 'has no column 3'],
  ['uploads,a\nuploads', { encoded: true }, 'line 2 has nothing in column 2'],
  ['100%.txt', { encoded: true }, 'line 1 is not URL-encoded'],
  ['uploads,a\nother,b', { encoded: true }, 'line 2 is of bucket other'],
  [`[{"a":${'['.repeat(100)}`, {}, 'levels deep'],
  [`[${'"a",'.repeat(500_000)}"a"]`, {}, 'more than 500,000 keys'],
  [`key,size\n${','.repeat(2 ** 20 + 1)}`, {}, 'line 2 is over the limit of 1 MiB'],
])('list %# is refused', async (content, options, reason) => {
  await expect(keysIn(content, options)).rejects.toThrow(reason);
});
