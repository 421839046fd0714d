import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { Dispatcher } from '../../lib/transports/dispatcher.js';
import { Rejection } from '../../lib/transports/sink.js';
import { ids, message } from './destinations.js';

// Node's promise timers ignore fake time.
vi.mock('node:timers/promises', () => ({ setTimeout: (ms) => new Promise((resolve) => setTimeout(resolve, ms)) }));
beforeEach(() => void vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout', 'setImmediate', 'performance'] }));
afterEach(() => void vi.useRealTimers());

const accept = async (batch: string[]) => batch.map(() => 'accepted' as const);

/** Sends the messages in one turn, and runs the clock until all have settled. */
async function dispatch(all: string[], deliver, maxBatchBytes = 1000, isWanted = undefined) {
  const requests: { batch: string[]; at: number }[] = [];
  const start = performance.now();
  const sink = new Dispatcher<string>(
    {
      destination: 'test',
      concurrency: 2,
      maxBatchEntries: 10,
      maxBatchBytes,
      encode: ({ sendId }) => ({ entry: sendId, bytes: sendId.length }),
      deliver(batch) {
        requests.push({ batch, at: performance.now() - start });
        return deliver(batch, requests.length);
      },
      inspect: async () => [],
      close() {},
    },
    { timeoutMs: 10_000, retries: 3 },
  );
  const settled = Promise.allSettled(all.map((id) => sink.send(message(id), isWanted)));
  await vi.runAllTimersAsync();
  const errors = (await settled).flatMap((result) => (result.status === 'rejected' ? result.reason : []));
  return { requests, errors, elapsed: performance.now() - start };
}

test('a turn of messages shares requests, with no wait', async () => {
  const { requests, elapsed } = await dispatch(ids(25), accept);
  expect(requests.map(({ batch }) => batch.length)).toEqual([10, 10, 5]);
  expect(elapsed).toBe(0);
});

test('a batch stays within its bytes, and a larger message travels alone', async () => {
  const { requests } = await dispatch(['aa', 'bb', 'cc', 'too large', 'dd'], accept, 5);
  expect(requests.map(({ batch }) => batch)).toEqual([['aa', 'bb'], ['cc'], ['too large'], ['dd']]);
});

test('requests in flight are bounded', async () => {
  const slow = (batch) => new Promise((resolve) => setTimeout(() => resolve(accept(batch)), 1000));
  const { requests } = await dispatch(ids(50), slow);
  expect(requests.map(({ at }) => Math.floor(at / 1000))).toEqual([0, 0, 1, 1, 2]);
});

test('once retries have proved useless, each waiting message gets one try', async () => {
  const { errors, requests } = await dispatch(ids(200), () => new Promise(() => {}));
  expect(errors.filter(({ kind, message }) => kind === 'unanswered' && /timed out/.test(message))).toHaveLength(200);
  expect(requests.filter(({ batch }) => batch.includes('m0'))).toHaveLength(4);
  expect(requests.filter(({ batch }) => batch.includes('m100'))).toHaveLength(1);
});

test('a message that is no longer wanted is not tried, and says so', async () => {
  const start = performance.now();
  const isWanted = () => performance.now() - start < 1000;
  const { errors, elapsed, requests } = await dispatch(ids(200), () => new Promise(() => {}), 1000, isWanted);
  expect(errors.filter(({ kind }) => kind === 'untried')).toHaveLength(180);
  expect(requests).toHaveLength(8);
  expect(elapsed).toBeLessThan(41_000);
});

test('a batch that keeps failing whole is sent singly, and only the guilty message fails', async () => {
  const deliver = (batch) => (batch.includes('m3') ? Promise.reject(new Rejection('transient', '500')) : accept(batch));
  const { errors } = await dispatch(ids(30), deliver);
  expect(errors).toMatchObject([{ kind: 'transient', refused: false }]);
});

test('one batch that always hangs is no outage while others get through', async () => {
  const deliver = (batch) =>
    new Promise((resolve) => batch.includes('m0') || setTimeout(() => resolve(accept(batch)), 5000));
  expect((await dispatch(ids(200), deliver)).errors).toHaveLength(10);
});

test('a wrong setting is not retried', async () => {
  const { errors, requests } = await dispatch(ids(200), () => Promise.reject(new Rejection('broken', 'no queue')));
  expect(errors).toHaveLength(200);
  expect(requests.flatMap(({ batch }) => batch)).toEqual(ids(200));
});

test('a batch refused whole is sent singly, and only the guilty message is refused', async () => {
  const deliver = (batch) => (batch.includes('m3') ? Promise.reject(new Rejection('refused', 'bad')) : accept(batch));
  const { errors } = await dispatch(ids(30), deliver);
  expect(errors).toMatchObject([{ refused: true, message: 'cannot send to test: bad' }]);
});

test('a requested wait holds back every request, and one over a minute fails every message at once', async () => {
  const asking = (ms) => (batch, number) =>
    number === 1 ? Promise.reject(new Rejection('throttled', 'wait', ms)) : accept(batch);
  const patient = await dispatch(ids(30), asking(20_000));
  expect(patient.requests.map(({ at }) => at >= 19_999)).toEqual([false, false, true, true]);
  expect(patient.errors).toEqual([]);

  const { errors, elapsed, requests } = await dispatch(ids(50), asking(3_600_000));
  expect([errors.length, requests.length, elapsed]).toEqual([40, 2, 0]);
});
