import fc from 'fast-check';
import { describe, test } from 'vitest';
import { useEngineFixtures } from '../harness/engine-fixture.js';
import { checkHistory, histories, modelParameters } from '../harness/model.js';
import { useTappedMinio } from '../harness/tapped-minio.js';

const engineFixture = useEngineFixtures();
const parameters = modelParameters(5);

describe.for([
  ['2025.01.20', 0],
  ['2023.08.23', 1],
] as const)('on MinIO %s', ([release, seedOffset]) => {
  const tappedBucket = useTappedMinio(release);

  test("after any history, a consumer that orders by sequencer has the bucket's state", {
    timeout: parameters.numRuns * 60_000,
  }, async () => {
    const property = fc.asyncProperty(histories, (history) => checkHistory(history, tappedBucket, engineFixture));
    await fc.assert(property, { ...parameters, seed: parameters.seed + seedOffset });
  });
});
