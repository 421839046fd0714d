import { availableParallelism } from 'node:os';
import { defineConfig } from 'vitest/config';
import { DUMMY_AWS_ENV } from './test/services/aws.js';

// .ci/run sums the reports of its several runs.
const { TEST_RESULTS } = process.env;

export default defineConfig({
  test: {
    include: ['test/**/*.test.ts'],
    globalSetup: 'test/services/global-setup.ts',
    env: { ...DUMMY_AWS_ENV, AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED: 'true' },
    ...(TEST_RESULTS && { reporters: ['default', 'json'], outputFile: `${TEST_RESULTS}/${process.pid}.json` }),
    // Tests spend much of their time waiting for servers, so even two cores keep three files busy.
    maxWorkers: Math.min(8, availableParallelism() + 1),
    // Tests wait for events, so these only bound a hang. They allow for a loaded machine and a first download.
    testTimeout: 180_000,
    hookTimeout: 180_000,
    teardownTimeout: 60_000,
    expect: { poll: { timeout: 90_000 } },
  },
});
