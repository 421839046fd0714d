import { expect, test } from 'vitest';
import { gatewayTo, message, sinkWith } from './destinations.js';
import { notification } from './notification.js';

test.each([
  ['s3cret', 'Bearer s3cret'],
  ['Basic dXNlcjpwYXNz', 'Basic dXNlcjpwYXNz'],
])('posts the body as it is, with the token %s as MinIO sends it', async (webhookToken, authorization) => {
  const consumer = await gatewayTo();
  const sent = message('m', 'я 😀', notification('я 😀'));
  await (await sinkWith({ webhookUrl: `${consumer.url}/in?a=1`, webhookToken })).send(sent);
  const headers = {
    authorization,
    'content-type': 'application/json',
    'content-length': `${Buffer.byteLength(sent.body)}`,
  };
  expect(consumer.requests).toMatchObject([{ path: '/in?a=1', body: sent.body, headers }]);
});

test('waits as long as Retry-After asks', async () => {
  const consumer = await gatewayTo();
  consumer.behave(() => (consumer.requests.length === 1 ? { status: 503, headers: { 'retry-after': '1' } } : {}));
  await (await sinkWith({ webhookUrl: consumer.url })).send(message('m'));
  expect(consumer.requests[1].at - consumer.requests[0].at).toBeGreaterThan(990);
});

test.each([
  [307, { location: '/elsewhere' }, false, /no redirect is followed/],
  [401, {}, false, /HTTP 401; check webhookToken/],
  [404, {}, false, /HTTP 404; check webhookUrl/],
  [422, {}, true, /refused the message with HTTP 422/],
  [429, { 'retry-after': new Date(Date.now() + 7_200_000).toUTCString() }, false, /asked for a wait of \dh/],
])('HTTP %i with %j ends the send, and shows no secret', async (status, headers, refused, expected) => {
  const consumer = await gatewayTo();
  consumer.behave(() => ({ status, headers, body: 'SECRET' }));
  const sink = await sinkWith({ webhookUrl: `${consumer.url}/SECRET?key=SECRET`, webhookToken: 'SECRET' });
  const error = await sink.send(message('m')).catch((reason) => reason);
  expect(error).toMatchObject({ refused, message: expect.stringMatching(expected) });
  expect(error.message + JSON.stringify(await sink.inspect())).not.toContain('SECRET');
  expect(consumer.requests).toHaveLength(1);
});

test('a token that no header can carry is a usage error', async () => {
  const opening = sinkWith({ webhookUrl: 'http://127.0.0.1', webhookToken: 'two\nlines' });
  await expect(opening).rejects.toMatchObject({ exitCode: 2, message: expect.not.stringContaining('lines') });
});
