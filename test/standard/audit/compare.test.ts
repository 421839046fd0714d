import { expect, test } from 'vitest';
import { loadConfig } from '../../../lib/config/load.js';
import { auditContract } from '../../../lib/standard/audit/comparison.js';
import { draftContract } from '../../../lib/standard/audit/draft.js';
import { readMcConfig } from '../../../lib/standard/audit/mc-config.js';
import { overall, readContract } from '../../../lib/standard/contract.js';
import { RELEASES } from '../../../lib/standard/releases.js';
import { contractWith, fileWith, having } from './fixtures.js';

const RELEASE = 'RELEASE.2025-01-20T14-49-07Z';
const ARN = 'arn:minio:sqs::PRIMARY:webhook';
const SYNC = 'MINIO_API_SYNC_EVENTS';
const [ENABLE, DIR, LIMIT] = ['ENABLE', 'QUEUE_DIR', 'QUEUE_LIMIT'].map((key) => `MINIO_NOTIFY_WEBHOOK_${key}_PRIMARY`);
const ENVIRONMENT = { [SYNC]: 'off', [ENABLE]: 'on', [DIR]: '/var/lib/minio/events', [LIMIT]: '100000' };
const RULE = { target: ARN, events: ['s3:ObjectCreated:*'], prefix: '', suffix: '' };
const FROM_RELEASE = ['success', 'timeout', 'retries', 'retryInterval', 'survivesRestart', 'overflow', 'limitations'];

const node = (changes = {}, variables = {}) => ({
  name: 'one',
  release: RELEASE,
  commit: RELEASES.get(RELEASE)?.commit,
  environment: { ...ENVIRONMENT, ...variables },
  ...changes,
});

async function audit({ contract = {}, nodes = [node()], targets = [ARN], rules = [RULE], pipeline = {}, mc = '' }) {
  const { pipelines } = await loadConfig({ overrides: { bucket: 'uploads', ...pipeline } });
  const findings = auditContract(
    await readContract(contractWith(contract)),
    { info: { nodes, targets }, buckets: [{ pipeline: pipelines[0], rules }] },
    mc ? await readMcConfig(fileWith(mc)) : undefined,
  );
  const evidence = Object.fromEntries(findings.map((finding) => [finding.property, finding.evidence]));
  return {
    result: overall(findings),
    failed: having('fail', findings),
    unverified: having('unverified', findings),
    evidence,
  };
}

test('the example contract passes on the server that it describes, in any spelling', async () => {
  expect((await audit({})).result).toBe('pass');
  const contract = {
    distribution: 'MinIO',
    target: 'notify_webhook:PRIMARY',
    success: '2xx',
    timeout: '60s',
    survivesRestart: 'yes',
  };
  expect((await audit({ contract })).result).toBe('pass');
});

test.for([
  ...['latest', 'RELEASE.2025-*', '>=RELEASE.2025-01-20T14-49-07Z', '2025-01-20', undefined].map((release) => ({
    release,
  })),
  ...['', 'TBD', 'unknown', 'waived', null, undefined].map((overflow) => ({ overflow })),
  { overflow: 'drop-oldest' },
  { distribution: 'aistor' },
  { success: [200, 204] },
  { timeout: '5s' },
  { retries: 5 },
  { retryInterval: '1s' },
  { queueLimit: 'many' },
  { queueStorage: 'memory' },
  { survivesRestart: false },
  { limitations: undefined },
])('a contract with %o fails on that property alone', async (contract) => {
  expect(await audit({ contract })).toMatchObject({ failed: Object.keys(contract), unverified: [] });
});

test('a limitation needs its failure, and must be true of the release; the user may add others', async () => {
  const { limitations } = await readContract(contractWith({}));
  const resultWith = async (more) => (await audit({ contract: { limitations: { ...limitations, ...more } } })).result;
  expect(await resultWith({ 'no-fsync': 'TODO' })).toBe('fail');
  expect(await resultWith({ 'no-loss-metric': 'Nothing counts them.' })).toBe('fail');
  expect(await resultWith({ 'one-zone': 'All nodes stop together.' })).toBe('pass');
});

test.for([
  [{ waiver: 'approved' }, /unknown key waiver in/],
  [{ queue_limit: 5 }, /did you mean queueLimit\?/],
  [{ capacity: { peakrate: 5 } }, /did you mean peakRate\?/],
  [{ capacity: { maxOutage: 60 } }, /capacity.maxOutage in .* is "60": expected a duration/],
  [{ limitations: ['a'] }, /limitations in .* must hold/],
])('a contract with %o is refused', async ([changes, message]) => {
  await expect(readContract(contractWith(changes))).rejects.toThrow(message);
});

test('what is known of one release is applied neither to its neighbour nor to another build of it', async () => {
  const release = 'RELEASE.2025-01-18T00-31-37Z';
  const nothingKnown = { result: 'unverified', failed: [], unverified: ['distribution', ...FROM_RELEASE] };
  expect(await audit({ contract: { release }, nodes: [node({ release })] })).toMatchObject(nothingKnown);
  expect(await audit({ nodes: [node({ commit: 'f00' })] })).toMatchObject(nothingKnown);
  expect((await audit({ nodes: [node({ commit: 'f00' }, { [LIMIT]: '0' })] })).unverified).toContain('queueLimit');
  expect((await audit({ nodes: [node({}, { [LIMIT]: '0' })] })).result).toBe('pass');
  expect((await audit({ contract: { release: `${RELEASE}.hotfix.1a2b` } })).unverified).toEqual(['release']);
});

test('the last public release passes, and the evidence says that only its source was read', async () => {
  const release = 'RELEASE.2025-10-15T17-29-55Z';
  const nodes = [node({ release, commit: '9e49d5e7a648f00e26f2246f4dc28e6b07f8c84a' })];
  expect(await audit({ contract: { release }, nodes })).toMatchObject({
    result: 'pass',
    evidence: { timeout: `1m, as known of ${release} (from its source, not measured)` },
  });
  expect((await audit({})).evidence.timeout).toBe(`1m, as known of ${RELEASE}`);
});

test('every node counts', async () => {
  const release = 'RELEASE.2024-12-18T13-15-44Z';
  const older = node({ name: 'two', release, commit: RELEASES.get(release)?.commit }, { [LIMIT]: '7' });
  const mixed = await audit({ nodes: [node(), older] });
  expect(mixed.failed).toEqual(['release', 'queueLimit']);
  expect(mixed.evidence.queueLimit).toBe('the contract says 100000, but two has 7');
  expect((await audit({ nodes: [node(), node({ name: 'two' }, { [ENABLE]: 'off' })] })).failed).toEqual(['target']);

  const down = await audit({ nodes: [node(), { name: 'two' }] });
  expect(down).toMatchObject({ result: 'unverified', evidence: { release: `${RELEASE}; node two does not answer` } });
});

test("a setting outside the environment is unverified until mc's output gives it", async () => {
  const nodes = [node({}, { [SYNC]: undefined })];
  expect((await audit({ nodes })).unverified).toEqual(['mode', 'limitations']);
  expect((await audit({ nodes, mc: 'api sync_events=off' })).result).toBe('pass');
  expect((await audit({ nodes, mc: 'api sync_events=on' })).failed).toContain('mode');
  const outdated = await audit({ nodes, mc: `# ${LIMIT}=5\nnotify_webhook:PRIMARY \napi sync_events=off` });
  expect(outdated.evidence.mode).toMatch(/disagrees with the server's environment/);
});

test('a target that the server has not loaded fails', async () => {
  expect((await audit({ targets: [] })).failed).toEqual(['target']);
});

test.for([
  ['fail', { rules: [] }],
  ['fail', { rules: [{ ...RULE, target: 'arn:minio:sqs::other:webhook' }] }],
  ['fail', { rules: [{ ...RULE, events: ['s3:ObjectCreated:Put'] }] }],
  ['fail', { rules: [{ ...RULE, suffix: '.jpg' }] }],
  ['fail', { pipeline: { events: 'created,removed' } }],
  ['pass', { rules: [{ ...RULE, prefix: 'in/' }], pipeline: { prefix: 'in/photos/' } }],
])("the bucket's rules %s with %j", async ([result, situation]) => {
  expect(await audit(situation)).toMatchObject({ result, failed: result === 'fail' ? ['rules:uploads'] : [] });
});

test('a draft leaves open what it could not establish, and cannot pass like that', async () => {
  const observation = { info: { nodes: [node({ commit: 'f00' })], targets: [ARN] }, buckets: [] };
  const { yaml, open } = draftContract(observation);
  expect(open).toEqual(['distribution', ...FROM_RELEASE]);
  expect(having('fail', auditContract(await readContract(fileWith(yaml)), observation))).toContain('overflow');
});
