import { expect, test } from 'vitest';
import { nodeSetup } from '../../../lib/standard/audit/comparison.js';
import { readMcConfig } from '../../../lib/standard/audit/mc-config.js';
import { fileWith } from './fixtures.js';

const OUTPUT = `notify_webhook enable=off endpoint= auth_token= queue_limit=0 queue_dir= client_cert= client_key=
# MINIO_NOTIFY_WEBHOOK_ENABLE_fresh=on
# MINIO_NOTIFY_WEBHOOK_QUEUE_DIR_fresh=/events/a b
notify_webhook:fresh
# MINIO_NOTIFY_WEBHOOK_QUEUE_LIMIT_relay=20
notify_webhook:relay endpoint=http://relay/?queue_limit=1 queue_limit=7 queue_dir="/events/c d" client_cert=
# MINIO_API_SYNC_EVENTS=on
api requests_max=0 cors_allow_origin=* sync_events=off
`;

async function setupOf(target: string, content: string | Buffer = OUTPUT) {
  const config = await readMcConfig(fileWith(content));
  return nodeSetup(target, config.environment, config);
}

test.for([
  ['as printed', OUTPUT],
  ['with CRLF', OUTPUT.replaceAll('\n', '\r\n')],
  ["as PowerShell's > saves it", Buffer.from(`\uFEFF${OUTPUT.replaceAll('\n', '\r\n')}`, 'utf16le')],
  [
    'pasted from a terminal',
    `$ mc admin config get prod notify_webhook\n${OUTPUT.replace(/^#.*/gm, '\x1b[33m$&\x1b[0m')}`,
  ],
])('the environment beats the stored value, which beats the default: %s', async ([, content]) => {
  const on = { enabled: true, synchronous: true };
  expect(await setupOf('relay', content)).toEqual({ ...on, queueDir: '/events/c d', queueLimit: 20 });
  expect(await setupOf('fresh', content)).toEqual({ ...on, queueDir: '/events/a b', queueLimit: 0 });
  expect(await setupOf('_', content)).toMatchObject({ enabled: false });
});

test('reads JSON on one line or indented, among pasted prompts', async () => {
  const reply = (subSystem, key, value) => ({ config: [{ subSystem, kv: [{ key, value }] }] });
  const documents = [
    JSON.stringify(reply('api', 'sync_events', 'on'), null, 1),
    JSON.stringify(reply('notify_webhook', 'queue_limit', '7')),
  ];
  const pasted = documents.map((document) => `$ mc admin config get --json\n${document}\n`).join('');
  expect(await setupOf('_', pasted)).toMatchObject({ synchronous: true, queueLimit: 7 });
});

test('what the output leaves out is unknown', async () => {
  expect(await setupOf('relay', 'api requests_max=0')).toEqual({});
  expect(await setupOf('relay', 'notify_webhook:relay endpoint=http://relay')).toEqual({ enabled: true });
});

test('only "on" makes MinIO synchronous', async () => {
  expect(await setupOf('_', '# MINIO_API_SYNC_EVENTS=true\napi sync_events=on')).toEqual({ synchronous: false });
});

test.for(['', 'mc: <ERROR> Access Denied. secret', '{"status":"error","secret":1}', '{"secret'])(
  'refuses %j without quoting it',
  async (content) => {
    const { message } = await readMcConfig(fileWith(content)).catch((error) => error);
    expect(message).toMatch(/settings: give the output of mc admin config get/);
    expect(message).not.toContain('secret');
  },
);

test('refuses an old output with a new one appended', async () => {
  await expect(setupOf('_', 'api sync_events=on\napi sync_events=off')).rejects.toThrow(/holds api twice/);
});
