// A process cannot move to another network namespace, so this file starts itself again inside one.
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { DUMMY_AWS_ENV } from '../services/aws.js';
import { runIsolated, startHosts } from '../services/network.js';
import { temporaryDirectory } from '../services/process.js';
import { findProgram } from '../services/programs.js';
import { nodesOn } from './fixtures.js';
import { type SoakOptions, type SoakResult, soak } from './soak.js';

const THIS_FILE = fileURLToPath(import.meta.url);

/** The soak on four nodes. It needs root. */
export async function soakFourNodes({ tell = () => {}, ...options }: SoakOptions): Promise<SoakResult> {
  // Nothing can be installed from inside.
  await Promise.all([findProgram('minio'), findProgram('postgres')]);
  const resultFile = join(temporaryDirectory('soak'), 'result.json');
  const { TEST_PROGRAM_CACHE, TMPDIR } = process.env;
  await runIsolated(process.execPath, ['--import', 'tsx', THIS_FILE, JSON.stringify(options), resultFile], {
    cwd: join(THIS_FILE, '..'),
    env: { ...DUMMY_AWS_ENV, AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED: 'true', TEST_PROGRAM_CACHE, TMPDIR },
    onStdout: (text) => text.trimEnd().split('\n').map(tell),
  });
  return JSON.parse(readFileSync(resultFile, 'utf8'));
}

if (process.argv[1] === THIS_FILE) {
  const [options, resultFile] = process.argv.slice(2);
  // First, since it also brings up loopback.
  const plan = nodesOn(await startHosts(4));
  writeFileSync(resultFile, JSON.stringify(await soak({ ...JSON.parse(options), tell: console.log }, plan)));
}
