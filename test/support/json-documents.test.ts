import { expect, test } from 'vitest';
import { readDocuments } from '../../lib/support/json-documents.js';

async function documentsIn(text: string) {
  const documents = [];
  for await (const group of readDocuments([text])) documents.push(...group);
  return documents;
}

test('comments and fences between documents are skipped, unless they may hold an event', async () => {
  expect(await documentsIn('# export\r\n```json\r\n{"a":1}\r\n// done\r\n# {"a":2}\r\n```')).toEqual([
    { line: 3, value: { a: 1 } },
    { line: 5, problem: 'it is not valid JSON' },
  ]);
});

test('a long document is reported with the line where it breaks', async () => {
  expect(await documentsIn('\n[\n  {"a": 1},\n  {"a": 2,}\n]\n')).toEqual([
    { line: 2, problem: 'it is not valid JSON from line 4 on' },
  ]);
});

test('documents may follow one another on a line, and a broken one costs no other', async () => {
  expect(await documentsIn('{"a":"}{"}{"a":2} {"a":x}{"a":\n4},[5]\nnoise {"a":6}\n"text"')).toEqual([
    { line: 1, value: { a: '}{' } },
    { line: 1, value: { a: 2 } },
    { line: 1, problem: 'it is not valid JSON' },
    { line: 1, value: { a: 4 } },
    { line: 2, value: [5] },
    { line: 3, problem: 'it is not valid JSON' },
    { line: 4, value: 'text' },
  ]);
});

test('a line that is cut anywhere costs no other', async () => {
  const whole = '{"a":["b\\"",{"c":1}],"d":2}';
  for (let end = 1; end < whole.length; end++) {
    const documents = await documentsIn(`${whole.slice(0, end)}\n${whole}\n${whole}`);
    expect(documents.map((document) => [document.line, 'value' in document])).toEqual([
      [1, false],
      [2, true],
      [3, true],
    ]);
  }
});

test.each([
  ['closed', `${'['.repeat(100_000)}${']'.repeat(100_000)}`],
  ['left open', '{"a":'.repeat(100_000)],
])('deep nesting that is %s is one problem, and costs no other document', async (_how, deep) => {
  expect(await documentsIn(`${deep}\n{"a":1}`)).toEqual([
    { line: 1, problem: expect.stringContaining('more than 64 levels deep') },
    { line: 2, value: { a: 1 } },
  ]);
});

test('a line is read alike whether it comes whole or character by character', async () => {
  const nested = (depth: number) => `${'{"a":'.repeat(depth)}1${'}'.repeat(depth)}`;
  const lines = [
    nested(64),
    nested(65),
    `{"a":"${'{'.repeat(70)}"}`,
    '{"a":1}{"a":2}',
    '{"a":1} ',
    '{"a":x}',
    '[1,',
    '{}',
    ']',
  ];
  for (const text of lines.flatMap((first) => lines.map((second) => `${first}\n${second}\n{"last":1}\n`))) {
    const piecemeal = [];
    for await (const group of readDocuments(text)) piecemeal.push(...group);
    expect(await documentsIn(text)).toEqual(piecemeal);
  }
});
