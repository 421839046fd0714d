import pLimit from 'p-limit';
import { expect, onTestFinished, test } from 'vitest';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { startGateway } from '../services/gateway.js';
import { startMinio } from '../services/minio.js';

const cliFixture = useCliFixtures();

const AWKWARD = [
  ...['007', '0', '0x1F', '1.50', 'false', 'a+b', 'a b', 'a%20b', 'a&b<c>', 'отчёт.txt', '😀', '～', 'dir/'],
  ...['B', 'NULL', ' padded ', 'back\\slash', '{"a",b}', 'line\nbreak', '100%', 'what?#'],
];

test('awkward keys among three pages of others: no gap is missed and none invented', async () => {
  const webhook = await startGateway();
  onTestFinished(webhook.stop);
  const store = await startMinio({ webhook: { endpoint: `${webhook.url}/events`, queueDir: true } });
  onTestFinished(store.stop);
  const { bucket, queue, put, cli, reconcile, gaps } = await cliFixture({ store });
  await store.subscribe(bucket);
  // Upper and lower case, digits and punctuation, which a linguistic collation orders otherwise than bytes do.
  const others = Array.from({ length: 2100 }, (_, n) => `${['0.', 'A', '_', 'a-', 'b', 'я'][n % 6]}${n}`);
  const deliveredTwins = AWKWARD.map((key) => `twin/${key}`);
  await pLimit(16).map([...others, ...AWKWARD, ...deliveredTwins], (key) => put(key, key.endsWith('/') ? '' : 'x'));
  const captured = () => [...new Set(webhook.requests.map(({ body }) => body.trim()).filter(Boolean))];
  await expect.poll(() => captured().length).toBe(others.length + 2 * AWKWARD.length);

  const lost = [...AWKWARD, ...others.filter((_, n) => n % 211 === 0)].sort();
  const delivered = captured().filter((body) => !lost.includes(JSON.parse(body).Key.slice(bucket.length + 1)));
  expect(await cli(['record', '-'], {}, delivered.join('\n'))).toMatchObject({ code: 0 });

  expect(await reconcile()).toMatchObject({ code: 0, listed: captured().length, gaps: lost.length, sent: lost.length });
  expect((await queue.keys()).sort()).toEqual(lost);
  expect((await gaps()).map(({ key }) => key).sort()).toEqual(lost);
  expect(await reconcile(['--full'])).toMatchObject({ code: 0, checked: captured().length, gaps: 0, sent: 0 });
});
