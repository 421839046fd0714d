import { expect, test } from 'vitest';
import { hashOf } from '../../lib/engine/first-listing.js';

const WRITE = { key: 'in/é.pdf', versionId: '', kind: 'created', etag: '9dd4e461', writtenAt: 1_700_000_000_000 };

test("a write's hash is that which databases already hold", () => {
  expect(hashOf(WRITE)).toBe(8306656811298100);
});

test('writes that differ a little have different hashes', () => {
  const changes = Array.from({ length: 100_000 }, (_, n) => [
    { key: `in/${n}.pdf` },
    { etag: `${n.toString(16)}-2` },
    { versionId: String(n) },
    { writtenAt: WRITE.writtenAt + n, kind: 'removed' },
    { writtenAt: -n * 2 ** 20 },
    { key: `k${n}`, versionId: 'v' },
    { key: 'k', versionId: `${n}v` },
  ]).flat();
  expect(new Set(changes.map((change) => hashOf({ ...WRITE, ...change }))).size).toBe(changes.length);
});
