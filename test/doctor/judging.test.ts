import { expect, test } from 'vitest';
import { loadConfig } from '../../lib/config/load.js';
import { checkClocks, checkTiming } from '../../lib/doctor/examine.js';
import { checkRules } from '../../lib/doctor/rule-check.js';
import { historyOf } from '../../lib/model/rules.js';
import { TRAITS } from '../../lib/model/traits.js';
import { targetHints } from '../../lib/transports/destinations.js';

const MINUTE = 60_000;
const pipelineWith = async (settings = {}) =>
  (await loadConfig({ overrides: { bucket: 'b', ...settings } })).pipelines[0];
const rule = (id: string, prefix = '', events = ['s3:ObjectCreated:*']) => ({
  target: `arn:minio:sqs::${id}:webhook`,
  prefix,
  suffix: '',
  events,
});

test.each([
  ['unreadable rules', {}, undefined, 'unverified'],
  ['a rule that misses multipart uploads', {}, [rule('a', '', ['s3:ObjectCreated:Put'])], 'warn'],
  ['no rule for removals', { events: 'created,removed' }, [rule('a')], 'warn'],
  ['a rule that is wider than every pipeline', { prefix: 'in/' }, [rule('a')], 'warn'],
  ['two targets, of which one fits', {}, [rule('a'), rule('b', 'x/')], 'unverified'],
  ['the target that fits', { minioTarget: 'a' }, [rule('a'), rule('b', 'x/')], 'pass'],
  ['a narrower rule than the prefix', { minioTarget: 'b', prefix: 'x' }, [rule('a'), rule('b', 'x/')], 'warn'],
  ['a target without a rule', { minioTarget: 'c' }, [rule('a')], 'fail'],
  ['no rule at all', {}, [], 'fail'],
  ['a queue on AWS', {}, [{ ...rule('a'), target: 'arn:aws:sqs:us-east-1:1:events' }], 'pass'],
])('%s', async (_name, settings, rules, result) => {
  const pipeline = await pipelineWith(settings);
  const history = rules && historyOf([{ rules, firstSeen: 0, lastSeen: 0 }], targetHints(pipeline), true);
  expect(checkRules(pipeline, history, [pipeline], TRAITS.minio).result).toBe(result);
});

test.each([
  [{ store: 900, database: -900 }, 'pass'],
  [{ store: 4000, database: -4000 }, 'warn'],
  [{ store: undefined, database: 6 * MINUTE }, 'fail'],
  [{ store: undefined, database: 0 }, 'unverified'],
])('clocks %j', (leads, result) => {
  expect(checkClocks(leads).result).toBe(result);
});

test.each([
  ['runs by hand and an outage', [0, 0.1, 0.2, 0.3, 5.3, 10.3, 300, 305], 1, 'pass', 'schedule 5m (measured)'],
  ['runs by hand alone', [0, 0.1, 0.3, 0.45, 0.9], 1, 'unverified', 'schedule 5m (assumed'],
  ['a steady short beat', [0, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 1.75, 2], 0.1, 'pass', 'schedule 15s (measured)'],
  ['a run that outlasts the schedule', [0], 7, 'fail', '= 16m'],
])('%s', async (_name, minutesAgo, minutes, result, detail) => {
  const runs = minutesAgo.map((ago) => ({ startedAt: -ago * MINUTE, duration: minutes * MINUTE }));
  expect(checkTiming(await pipelineWith(), runs)).toMatchObject({ result, detail: expect.stringContaining(detail) });
});
