import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { ALL_SETTINGS, variableOf } from '../../lib/config/layers.js';
import { loadConfig } from '../../lib/config/load.js';
import { temporaryDirectory } from '../services/process.js';

const folder = temporaryDirectory('config');
let files = 0;

function fileWith(content: string | Buffer) {
  const path = join(folder, `${files++}.yaml`);
  writeFileSync(path, content);
  return path;
}

test('one pipeline needs only the environment, and has the documented defaults', async () => {
  const { pipelines } = await loadConfig({
    env: { S3_BUCKET: 'uploads', S3_REGION: '', RECONCILER_EVENTS: 'created, removed' },
  });
  expect(pipelines).toMatchObject([
    {
      name: 'uploads',
      events: ['created', 'removed'],
      grace: 120_000,
      overlap: 3_600_000,
      maxInterval: 900_000,
      holdAbove: 100_000,
    },
  ]);
});

test("flags beat the environment, which beats a pipeline's entry, which beats the top of the file", async () => {
  const file = fileWith(
    '{ grace: 1s, overlap: 1s, lease: 1s, fullEvery: 1s, pipelines: [{ bucket: b, grace: 2s, overlap: 2s, lease: 2s }] }',
  );
  const env = { RECONCILER_GRACE: '3s', RECONCILER_OVERLAP: '3s' };
  const { pipelines } = await loadConfig({ file, env, overrides: { grace: '4s' } });
  expect(pipelines).toMatchObject([{ grace: 4000, overlap: 3000, lease: 2000, fullEvery: 1000 }]);
});

test('a secret comes from a file, without its line end, and beats one in the configuration', async () => {
  const file = fileWith('{ bucket: b, accessKey: a, secretKey: weaker }');
  const env = { S3_SECRET_KEY_FILE: fileWith('from a file\r\n'), RELAY_TOKEN_FILE: fileWith('one\ntwo\n') };
  expect(await loadConfig({ file, env })).toMatchObject({
    relayToken: ['one', 'two'],
    pipelines: [{ secretKey: 'from a file' }],
  });
});

test.each(['\n', '\r\n'])('no secret keeps a final %j, wherever it comes from', async (end) => {
  const database = 'postgres://127.0.0.1/events';
  const urls = { databaseUrl: database, feedDatabaseUrl: database, webhookUrl: 'http://127.0.0.1/hook' };
  // A pipeline has one sink.
  const secrets = Object.keys(ALL_SETTINGS).filter(
    (name) => ALL_SETTINGS[name].secret && !/^(nats|amqp\w*)Url/.test(name),
  );
  const each = (entry: (name: string, value: string) => string[], tail = end) =>
    Object.fromEntries(secrets.map((name) => entry(name, (urls[name] ?? 'secret') + tail)));
  const named = (name: string, value: string) => [name, value];
  const env = { S3_BUCKET: 'b', RECONCILER_KAFKA_USERNAME: 'u' };
  const expected = await loadConfig({ env, overrides: each(named, '') });

  for (const sources of [
    { env: { ...env, ...each((name, value) => [variableOf(name), value]) } },
    { env: { ...env, ...each((name, value) => [`${variableOf(name)}_FILE`, fileWith(value) + end]) } },
    { env, file: fileWith(JSON.stringify(each(named))) },
    { env, overrides: each(named) },
  ]) {
    expect(await loadConfig(sources)).toEqual(expected);
  }
});

test('spaces in a secret stay, and its line end goes', async () => {
  const overrides = { bucket: 'b', accessKey: 'a', secretKey: ' s \n' };
  expect((await loadConfig({ overrides })).pipelines).toMatchObject([{ secretKey: ' s ' }]);
});

test.each([
  ['a BOM and CRLF', Buffer.from('\uFEFFbucket: b\r\nprefix: 007\r\n')],
  ['UTF-16', Buffer.from('\uFEFFbucket: b\r\nprefix: 007\r\n', 'utf16le')],
])('a file with %s is read, and its values stay text', async (_form, content) => {
  expect((await loadConfig({ file: fileWith(content) })).pipelines).toMatchObject([{ bucket: 'b', prefix: '007' }]);
});

test('a prefix filters by what stands before its time, and other braces are text', async () => {
  const prefixed = async (prefix: string) => (await loadConfig({ overrides: { bucket: 'b', prefix } })).pipelines[0];
  expect(await prefixed('events/{yyyy}/{MM}/')).toMatchObject({
    prefix: 'events/',
    layout: { template: 'events/{yyyy}/{MM}/' },
  });
  expect(await prefixed('t/*/{ulid}.json')).toMatchObject({
    prefix: 't/*/',
    layout: { folders: ['t/', '*/'], id: 'ulid' },
  });
  expect((await prefixed('t/*-{yyyy}/')).layout).toBeUndefined();
  await expect(prefixed('t/{ULID}')).rejects.toThrow('has {ULID}: use {ulid}');
  expect(await prefixed('{tenant}/')).toMatchObject({ prefix: '{tenant}/' });
});

test('the variables that Kubernetes adds for a Service named reconciler are no settings', async () => {
  const env = { RECONCILER_RELAY_SERVICE_HOST: 'x', RECONCILER_PORT: 'x', RECONCILER_RELAY_PORT_8080_TCP_ADDR: 'x' };
  expect((await loadConfig({ env })).pipelines).toEqual([]);
});

test.each([
  ['bucket: b\nmax_interval: 5m', {}, 'did you mean maxInterval?'],
  ['pipeline: []', {}, 'did you mean pipelines?'],
  ['pipelines: [{ bucket: b, sufix: .csv }]', {}, /sufix in pipeline 1 of .*did you mean suffix\?/],
  ['pipelines: [{ bucket: b }, { bucket: b }]', {}, 'two pipelines are named b'],
  ['pipelines: [{ name: a }]', {}, 'pipeline a has no bucket'],
  ['pipelines: [{ bucket: b, relayToken: t }]', {}, 'move it to the top level'],
  ['pipelines: { bucket: b }', {}, 'must be a list'],
  ['pipelines: [{ bucket: a }, { bucket: b }]', { S3_BUCKET: 'c' }, 'S3_BUCKET would replace bucket in every pipeline'],
  ['bucket: s3://b/', {}, 'a bucket name alone'],
  ['bucket: b\ngrace: 15m', {}, 'grace (15m) must be shorter than maxInterval (15m)'],
  ['bucket: b\nconfirm: queue', {}, 'expected one of sink, consumer'],
  ['bucket: b\naccessKey: a', {}, 'only one of accessKey and secretKey'],
  ['bucket: b\nprefix: "{yyyy}/{mm}/"', {}, 'use {yyyy}, then optionally {MM}'],
  ['bucket: b\nstreamName: s', { QUEUE_URL: 'http://127.0.0.1/q' }, 'a pipeline feeds one sink'],
  ['bucket: b', { RELAY_TOKEN: 't', RECONCILER_RELAY_TOKEN: 'u' }, 'both set relayToken'],
  ['bucket: b', { RELAY_TOKEN_FILE: join(folder, 'absent') }, /RELAY_TOKEN_FILE: .*no such file/],
  ['secretKey: "hunter2\nbucket: b', {}, /^(?!.*hunter2).*is not valid YAML.*line \d/],
  ['bucket: b', { RECONCILER_WEBHOOK_TOKEN: '\n' }, 'RECONCILER_WEBHOOK_TOKEN holds only a line break'],
  ['bucket: logs--use1-az4--x-s3', {}, 'is a directory bucket'],
  ['bucket: logs--use1-az4--xa-s3', {}, 'is a directory bucket'],
  [`# ${'x'.repeat(2 ** 20)}`, {}, 'larger than the limit of 1 MiB'],
])('mistake %# is refused with its cause', async (content, env, message) => {
  const loading = loadConfig({ file: fileWith(content), env });
  await expect(loading).rejects.toThrow(message);
  await expect(loading).rejects.toMatchObject({ exitCode: 2 });
});
