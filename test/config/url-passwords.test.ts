import { expect, test } from 'vitest';
import { loadConfig } from '../../lib/config/load.js';

// These addresses are only parsed. Nothing connects to them.
const load = (name: string, url: string) => loadConfig({ overrides: { bucket: 'uploads', [name]: url } });

const PASSWORDS = [
  '42/SECRET',
  '/SECRET',
  '42?SECRET',
  '42?a=SECRET',
  '42#SECRET',
  'p@ss/SECRET',
  'p@1/SECRET',
  'x/SECRET',
];
const HTTP_SETTINGS = ['endpoint', 'queueUrl', 'streamEndpoint', 'webhookUrl'];

test.each([
  ...PASSWORDS.map((password) => ['databaseUrl', `postgres://app:${password}@db/events`]),
  ['databaseUrl', 'postgres://app:42/SECRET@db/events?user=a@b'],
  ['databaseUrl', 'postgres://app:42/SECRET@/events?host=/run/postgresql'],
  ...PASSWORDS.map((password) => ['queueUrl', `https://app:${password}@host/queue`]),
  ...HTTP_SETTINGS.map((name) => [name, 'http://first.last:42/SECRET@host']),
  ['webhookUrl', 'http://app:42\\SECRET@host'],
  ['webhookUrl', 'http:///app:42/SECRET@host'],
  ['webhookUrl', 'http://1234:42/SECRET@host'],
])('%s %s is refused, and its password is not printed', async (name, url) => {
  const message = await load(name, url).then(
    () => 'accepted',
    (error) => error.message,
  );
  expect(message).toMatch(new RegExp(`^${name} .* is not valid: .*percent-encoded`));
  expect(message).not.toContain('SECRET');
});

test.each([
  ['databaseUrl', 'postgres://app:42%2Fsecret@db/events'],
  ['databaseUrl', 'postgres://app:p@s\\s@db:5432/events'],
  ['databaseUrl', 'postgres://db/events?user=a@b'],
  ['databaseUrl', 'postgres://db:5432/events?user=a@b&password=c@d'],
  ['databaseUrl', 'postgres://app:secret@db/events?application_name=job@node'],
  ['databaseUrl', 'postgres://app:secret@/events?host=/run/postgresql@15'],
  ['webhookUrl', 'https://host/webhook/a@b/c?at=12:00&to=a@b'],
  ['webhookUrl', 'https://app:secret@host:8443/webhook/a%40b'],
  ['webhookUrl', 'http://127.0.0.1:8000/@me'],
  ['webhookUrl', 'http://localhost:8000/@me'],
  ['webhookUrl', 'http://[::1]:8000/@me'],
])('%s %s is accepted', async (name, url) => {
  const { pipelines, ...config } = await load(name, url);
  expect({ ...config, ...pipelines[0], webhookUrl: pipelines[0].sink?.url }).toMatchObject({ [name]: url });
});
