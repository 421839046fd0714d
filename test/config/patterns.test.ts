import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { loadConfig, onePipeline } from '../../lib/config/load.js';
import { membersAmong } from '../../lib/config/patterns.js';
import { temporaryDirectory } from '../services/process.js';

function load(pipelines: object[], pipeline?: string) {
  const file = join(temporaryDirectory(), 'config.yaml');
  writeFileSync(file, JSON.stringify({ natsUrl: 'nats://127.0.0.1:1', natsSubject: 'events.{bucket}', pipelines }));
  return loadConfig({ file, pipeline });
}
const namesAmong = ({ pipelines }, buckets: string[]) => membersAmong(pipelines, buckets).map(({ name }) => name);

test.each([
  ['tenant-*', ['tenant-', 'tenant-a', 'tenant-a.logs']],
  ['*.logs', ['tenant-a.logs']],
  ['t*-*s', ['tenant-a.logs']],
  ['aba*aba', ['abaaba']],
])('%s takes the buckets that fit it whole', async (bucket, taken) => {
  const buckets = ['aba', 'abaaba', 'my-tenant-a', 'tenant-', 'tenant-a', 'tenant-a.logs', 'tenant-a/b', 'xlogs'];
  expect(namesAmong(await load([{ bucket }]), buckets)).toEqual(taken);
});

test('a named bucket wins over a pattern, and of patterns the first, also when --pipeline leaves them out', async () => {
  const entries = [{ bucket: 't-*', suffix: '.a' }, { bucket: '*' }, { name: 'vip', bucket: 't-vip' }];
  const buckets = ['other', 't-1', 't-vip'];
  expect(membersAmong((await load(entries)).pipelines, buckets)).toMatchObject([
    { name: 't-1', suffix: '.a', sink: { subject: 'events.t-1' } },
    { name: 'other', suffix: '' },
    { name: 'vip', sink: { subject: 'events.t-vip' } },
  ]);
  expect(namesAmong(await load(entries, 'o*'), buckets)).toEqual(['other']);
  await expect(load(entries, 't-vip')).rejects.toThrow('no pipeline is named t-vip');
});

test('two patterns may share a bucket under names of their own, by which --pipeline finds a member', async () => {
  const entries = ['pdf', 'png'].map((type) => ({ bucket: 't-*', name: `{bucket}-${type}`, suffix: `.${type}` }));
  expect(namesAmong(await load(entries), ['t-1'])).toEqual(['t-1-pdf', 't-1-png']);
  expect(onePipeline(await load(entries, 't-1-png'))).toMatchObject({ bucket: 't-1', suffix: '.png' });
  await expect(load([{ bucket: 't-*', name: 'all' }])).rejects.toThrow('put {bucket} in name once');
  await expect(load([{ bucket: 't-*' }]).then(onePipeline)).rejects.toThrow('with --pipeline');
});
