import { expect, test } from 'vitest';
import { loadConfig, onePipeline } from '../../lib/config/load.js';
import { checkStore } from '../../lib/doctor/store-checks.js';
import { startFakeAws } from '../harness/fake-aws.js';

const [CREATED, REMOVED, EXPIRED] = ['ObjectCreated:*', 'ObjectRemoved:*', 'LifecycleExpiration:*'];
const BOTH = { events: 'created,removed' };

function rule(events: string[], filter = {}, queue = 'ours') {
  const filters = Object.entries(filter).map(
    ([name, value]) => `<FilterRule><Name>${name}</Name><Value>${value}</Value></FilterRule>`,
  );
  return `<QueueConfiguration><Queue>arn:aws:sqs:us-east-1:1:${queue}</Queue>
    ${events.map((event) => `<Event>s3:${event}</Event>`).join('')}
    <Filter><S3Key>${filters.join('')}</S3Key></Filter></QueueConfiguration>`;
}

async function verdict(settings: object, rules: string) {
  const { endpoint, accessKey, secretKey, bucket, meddle } = await startFakeAws();
  const body = `<NotificationConfiguration>${rules}</NotificationConfiguration>`;
  meddle(({ url }, honest) => (url.searchParams.has('notification') ? { ...honest, body } : undefined));
  const pipeline = onePipeline(
    await loadConfig({ overrides: { endpoint, accessKey, secretKey, bucket, ...settings } }),
  );
  const { checks } = await checkStore(pipeline, [pipeline], { recent: [], readings: [] });
  const { result, detail } = checks.find(({ name }) => name === 'notification rules');
  return `${result}: ${detail}`;
}

test.each([
  [{ prefix: 'in box/day=1/', suffix: 'é+.csv' }, { Prefix: 'in+box/day%3D1/', Suffix: '%C3%A9%2B.csv' }, /^pass/],
  [{ prefix: 'a+b/' }, { Prefix: 'a+b/' }, /^warn: .*No rule sends/],
  [{ prefix: 'day=1/' }, { Prefix: 'day=1/' }, /^fail: .*write day=1\/ as day%3D1\//],
  [{ suffix: ' 1.csv' }, { Suffix: ' 1.csv' }, /^fail: .* as \+1.csv/],
  [{ prefix: 'a b=/' }, { Prefix: 'a+b=/' }, /^fail: .* as a\+b%3D\//],
  [{ prefix: '100%/' }, { Prefix: '100%/' }, /^fail: .* as 100%25\//],
  [{ prefix: 'a+b=%41/', storeType: 'minio' }, { Prefix: 'a+b=%41/' }, /^pass/],
  [{ prefix: 'a b/', storeType: 'minio' }, { Prefix: 'a+b/' }, /^warn: .*No rule sends/],
])('only AWS has URL-encoded rules: %j and %j', async (settings, filter, expected) => {
  expect(await verdict(settings, rule([CREATED], filter))).toMatch(expected);
});

const WARNING = /^warn: .*s3:LifecycleExpiration:\*/;
const USUAL = rule([CREATED, REMOVED]);

test.each([
  ['no rule for them', BOTH, USUAL, WARNING],
  ['a rule for one kind of them', BOTH, rule([CREATED, REMOVED, 'LifecycleExpiration:Delete']), WARNING],
  ['a narrower rule for them', BOTH, USUAL + rule([EXPIRED], { Prefix: 'in/' }), WARNING],
  ['a rule to another queue', BOTH, USUAL + rule([EXPIRED], {}, 'other'), /^unverified: .*other and .*ours differ/],
  ['a rule that is also too wide', { ...BOTH, prefix: 'in/' }, USUAL, /^warn: .*no run checks.*LifecycleExpiration/],
  ['a rule for them', BOTH, USUAL + rule([EXPIRED]), /^pass/],
  ['EventBridge, which gets every event', BOTH, '<EventBridgeConfiguration/>', /^pass/],
  ['a pipeline without removals', { events: 'created' }, USUAL, /^pass/],
  ['MinIO, which announces them as removals', { ...BOTH, storeType: 'minio' }, USUAL, /^pass/],
])('lifecycle deletes, with %s', async (_name, settings, rules, expected) => {
  expect(await verdict(settings, rules)).toMatch(expected);
});
