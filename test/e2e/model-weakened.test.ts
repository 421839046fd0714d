import fc from 'fast-check';
import { expect, test, vi } from 'vitest';
import { useEngineFixtures } from '../harness/engine-fixture.js';
import { checkHistory, histories } from '../harness/model.js';
import { useTappedMinio } from '../harness/tapped-minio.js';

vi.mock('../../lib/model/cover.js', async (original) => ({
  ...(await original()),
  isCovered: (write, events) => events.some(({ kind, etag }) => kind === write.kind && etag === write.etag),
}));

const engineFixture = useEngineFixtures();
const tappedBucket = useTappedMinio();

test('the model, with its usual seed and length, fails when key and etag are taken to cover a write', async () => {
  const property = fc.asyncProperty(histories, (history) => checkHistory(history, tappedBucket, engineFixture));
  const { failed, errorInstance } = await fc.check(property, { seed: 1, numRuns: 10, endOnFailure: true });
  expect(failed).toBe(true);
  expect(String(errorInstance)).toContain("the consumer's state");
});
