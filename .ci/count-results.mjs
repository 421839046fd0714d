// Sums vitest's JSON reports in a directory. A test that did not run, or a file that did not load, counts as failed.
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';

const directory = process.argv[2];
const statuses = readdirSync(directory)
  .flatMap((report) => JSON.parse(readFileSync(join(directory, report), 'utf8')).testResults)
  .flatMap((file) => {
    const tests = file.assertionResults.map(({ status }) => status);
    const failedOutsideTests = file.status !== 'passed' && tests.every((status) => status === 'passed');
    return failedOutsideTests ? [...tests, 'failed'] : tests;
  });
const passed = statuses.filter((status) => status === 'passed').length;

console.log(`${passed} passed, ${statuses.length - passed} failed`);
process.exitCode = passed > 0 && passed === statuses.length ? 0 : 1;
