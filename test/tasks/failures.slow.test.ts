import { expect, onTestFinished, test } from 'vitest';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { startGateway } from '../services/gateway.js';

const cliFixture = useCliFixtures();

async function gatewayTo(upstream: string) {
  const gateway = await startGateway(upstream);
  onTestFinished(gateway.stop);
  return gateway;
}

/** Cuts each real listing down to one entry a page, and lets `page` change what is served. */
function inPagesOfOne(listing: string, page: (number: number, xml: string) => object) {
  const entries = listing.match(/<Contents>.*?<\/Contents>/g) ?? [];
  return ({ path }, forward) => {
    if (!path.includes('list-type')) return forward();
    const number = Number(new URL(path, 'http://store').searchParams.get('continuation-token') ?? 1);
    const more = `<IsTruncated>${number < entries.length}</IsTruncated><NextContinuationToken>${number + 1}</NextContinuationToken>`;
    return page(number, `<ListBucketResult>${entries[number - 1]}${more}</ListBucketResult>`);
  };
}

async function threePages() {
  const setting = await cliFixture({ env: { RECONCILER_LIST_CONCURRENCY: '1' } });
  const { store, bucket, db, put, reconcile } = setting;
  await reconcile();
  for (const key of ['page-1', 'page-2', 'page-3']) await put(key);
  const listing = await (
    await fetch(await store.client.presignedUrl('GET', bucket, '', 60, { 'list-type': '2' }))
  ).text();
  const watermark = async () => (await db.query('SELECT watermark FROM reconciler.pipelines'))[0].watermark;
  return { ...setting, listing, watermark, gateway: await gatewayTo(store.endpoint) };
}

test.each([
  ['an error', () => ({ status: 500, body: '<Error><Code>InternalError</Code></Error>' }), /500 InternalError/],
  ['half a page', (xml) => ({ body: xml.slice(0, 90) }), /cut short/],
])('%s on page 2: exit 1, the watermark stays, and the next run finds page 3', async (_name, broken, message) => {
  const { db, queue, reconcile, listing, watermark, gateway } = await threePages();
  const before = await watermark();
  gateway.behave(inPagesOfOne(listing, (number, body) => (number === 2 ? broken(body) : { body })));

  const failed = await reconcile([], { S3_ENDPOINT: gateway.url, RECONCILER_STORE_TYPE: 'minio' });
  expect(failed).toMatchObject({ code: 1, ok: false, listed: 1, gaps: 1, error: expect.stringMatching(message) });
  expect(await watermark()).toEqual(before);
  expect(
    await db.query('SELECT state, window_checked, error FROM reconciler.runs WHERE id >= $1 ORDER BY id', [
      failed.runId,
    ]),
  ).toEqual([
    { state: 'running', window_checked: false, error: null },
    { state: 'failed', window_checked: false, error: failed.error },
  ]);

  expect(await reconcile()).toMatchObject({ code: 0, gaps: 2 });
  expect((await queue.keys()).sort()).toEqual(['page-1', 'page-2', 'page-3']);
  expect((await watermark()) > before).toBe(true);
});

test('a continuation token that repeats is an error, not a loop', async () => {
  const { reconcile, listing, gateway } = await threePages();
  gateway.behave(inPagesOfOne(listing, (_number, body) => ({ body: body.replace('Token>3', 'Token>2') })));
  expect(await reconcile([], { S3_ENDPOINT: gateway.url })).toMatchObject({
    code: 1,
    error: expect.stringContaining('repeats a continuation token'),
  });
});

test('of a batch answered 200, only the failed entries are retried, and what still fails stays open', async () => {
  const { sqs, queue, put, reconcile, gaps } = await cliFixture();
  for (const key of ['fine', 'flaky', 'doomed']) await put(key);
  const gateway = await gatewayTo(sqs.endpoint);
  const tries = { fine: 0, flaky: 0, doomed: 0 };
  const fails = (body: string) => {
    const { key } = JSON.parse(body).Records[0].s3.object;
    return ++tries[key] <= { fine: 0, flaky: 1, doomed: Infinity }[key];
  };
  gateway.behave(async ({ body }, forward) => {
    const request = JSON.parse(body);
    if (!request.Entries)
      return fails(request.MessageBody) ? { status: 500, body: { __type: 'InternalError' } } : forward();
    const failing = request.Entries.filter(({ MessageBody }) => fails(MessageBody));
    const Entries = request.Entries.filter((entry) => !failing.includes(entry));
    const { Successful } =
      Entries.length > 0 ? JSON.parse((await forward({ ...request, Entries })).body) : { Successful: [] };
    return {
      body: { Successful, Failed: failing.map(({ Id }) => ({ Id, Code: 'InternalError', SenderFault: false })) },
    };
  });

  const run = await reconcile([], {
    QUEUE_URL: queue.url.replace(sqs.endpoint, gateway.url),
    RECONCILER_SINK_RETRIES: '2',
  });
  expect(run).toMatchObject({ code: 1, gaps: 3, sent: 2, error: expect.stringMatching(/^1 gap could not be sent/) });
  expect(tries).toEqual({ fine: 1, flaky: 2, doomed: 3 });
  expect(await gaps()).toMatchObject([
    { key: 'doomed', state: 'open', attempts: 0, last_error: expect.stringContaining('InternalError') },
    { key: 'fine', state: 'repaired' },
    { key: 'flaky', state: 'repaired' },
  ]);

  expect(await reconcile()).toMatchObject({ code: 0, gaps: 0, sent: 1 });
  expect((await queue.keys()).sort()).toEqual(['doomed', 'fine', 'flaky']);
});

test.each(['hang', 'stall'] as const)('a queue that never answers (%s) times out', async (fault) => {
  const { sqs, queue, put, reconcile, gaps } = await cliFixture();
  await put('a');
  const gateway = await gatewayTo(sqs.endpoint);
  gateway.behave(() => fault);
  const QUEUE_URL = queue.url.replace(sqs.endpoint, gateway.url);
  const run = await reconcile([], { QUEUE_URL, RECONCILER_SINK_TIMEOUT: '200ms', RECONCILER_SINK_RETRIES: '1' });
  expect(run).toMatchObject({ code: 1, sent: 0, error: expect.stringContaining('200ms') });
  expect(await gaps()).toMatchObject([{ state: 'open', attempts: 0 }]);
});
