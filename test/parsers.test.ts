import { join } from 'node:path';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { parseNotification } from '../lib/messages/parse.js';
import { renderReemit, toMessage } from '../lib/messages/render.js';
import { compareKeys } from '../lib/model/keys.js';
import { parseListing } from '../lib/store/listing-page.js';
import { Failure } from '../lib/support/errors.js';
import { readDocuments } from '../lib/support/json-documents.js';
import { listingOf, parsers } from './harness/parsers.js';
import { anyKey } from './harness/records.js';
import { temporaryDirectory } from './services/process.js';

const RUNS = { numRuns: 500, seed: 1 };

async function documentsOf(chunks: string[]) {
  const groups = [];
  for await (const group of readDocuments(chunks)) groups.push(group);
  return groups.flat();
}

test('any key survives listing, re-emit, event and a change of dialect', () => {
  const dialect = fc.constantFrom('minio', 'aws');
  const property = fc.property(anyKey, fc.boolean(), dialect, dialect, (key, encoded, first, second) => {
    const [write] = parseListing(listingOf([key], encoded)).writes;
    const details = { size: 1, contentType: undefined, userMetadata: {} };
    const reemit = { bucket: 'b', write, details, sequencer: '1', markers: {} };
    const [event] = parseNotification(renderReemit(reemit, { dialect: first, region: '', versioningSuspended: false }));
    expect(parseNotification(toMessage(event, second))).toMatchObject([{ key, etag: 'e', eventTime: write.writtenAt }]);
  });
  fc.assert(property, RUNS);
});

test('keys sort as their UTF-8 bytes do', () => {
  const property = fc.property(anyKey, anyKey, anyKey, (start, one, other) => {
    const [a, b] = [start + one, start + other];
    expect(Math.sign(compareKeys(a, b))).toBe(Buffer.compare(Buffer.from(a), Buffer.from(b)));
  });
  fc.assert(property, RUNS);
});

test('a listing that is cut anywhere is an error, never a shorter listing', () => {
  const whole = listingOf(['a', 'b', 'c'], true);
  for (let end = 0; end < whole.length; end++) expect(() => parseListing(whole.slice(0, end))).toThrow(Failure);
});

test('JSON documents survive any mix of layouts, line ends and chunks', async () => {
  const layout = fc.record({
    value: fc.dictionary(anyKey, fc.jsonValue({ maxDepth: 2 })),
    indent: fc.constantFrom(0, 2),
  });
  const lineEnd = fc.constantFrom('\n', '\r\n', '\r');
  const property = fc.asyncProperty(
    fc.array(layout),
    lineEnd,
    fc.constantFrom('\n', ''),
    fc.integer({ min: 1, max: 50 }),
    async (given, end, between, size) => {
      const texts = given.map(({ value, indent }) => JSON.stringify(value, null, indent));
      const chunks =
        texts
          .join(between)
          .replaceAll('\n', end)
          .match(new RegExp(`.{1,${size}}`, 'gs')) ?? [];
      expect((await documentsOf(chunks)).map(({ value }) => value)).toEqual(texts.map((text) => JSON.parse(text)));
    },
  );
  await fc.assert(property, { ...RUNS, numRuns: 200 });
});

test.each(parsers(join(temporaryDirectory('garbage'), 'input')))(
  'garbage in place of %s gives a result or a clear error',
  async (name, parse, sample) => {
    async function survives(text: string) {
      const outcome = await (async () => parse(text))().catch((error) => error);
      if (outcome instanceof Error) expect(outcome).toBeInstanceOf(Failure);
    }
    await parse(sample);
    const filling = fc.oneof(
      anyKey,
      fc.constantFrom('', '\0', '\uD800', '\\ud800', '\\u0000', 'null', '[]', '9'.repeat(30)),
    );
    const damaged = fc
      .tuple(fc.nat(sample.length), fc.nat(12), filling)
      .map(([at, cut, text]) => sample.slice(0, at) + text + sample.slice(at + cut));
    const runs = /file|key/.test(name) ? { ...RUNS, numRuns: 60 } : RUNS;
    await fc.assert(fc.asyncProperty(fc.oneof(damaged, damaged, anyKey, fc.json()), survives), runs);
  },
);
