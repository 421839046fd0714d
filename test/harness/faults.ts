import pLimit from 'p-limit';
import { expect, onTestFinished } from 'vitest';
import { startGateway } from '../services/gateway.js';
import type { CliFixture } from './cli-fixture.js';

/** The most messages that one kill may duplicate. */
export const MAX_IN_FLIGHT = 200;

/** Adds lost writes to a fixture, and a gateway before its queue that `env` leads through. */
export async function withLostWrites(cliFixture: CliFixture, amount: number) {
  const keys = Array.from({ length: amount }, (_, n) => `key-${String(n).padStart(4, '0')}`);
  await pLimit(8).map(keys, (key) => cliFixture.put(key));
  const gateway = await startGateway(cliFixture.sqs.endpoint);
  onTestFinished(gateway.stop);
  const env = { QUEUE_URL: gateway.url + new URL(cliFixture.queue.url).pathname, RECONCILER_LEASE: '1s' };

  return {
    ...cliFixture,
    keys,
    gateway,
    /** Starts a run, and calls `strike` once the queue has taken its nth request, before the run learns of that. */
    launchAndStrike(nth: number, strike: (run: ReturnType<CliFixture['launch']>) => unknown) {
      const run = cliFixture.launch(['reconcile'], env);
      let taken = 0;
      let struck: Promise<unknown> | undefined;
      gateway.behave(async (_request, forward) => {
        const reply = await forward();
        if (++taken === nth) struck = Promise.resolve(strike(run));
        await struck;
        return reply;
      });
      return run;
    },
    /** One more run must finish the work, and the one after it must find none. */
    async expectRecovery(mostDuplicates: number) {
      expect(await cliFixture.reconcile()).toMatchObject({ code: 0, unfinished: { open: 0, sent: 0, exhausted: 0 } });
      expect(await cliFixture.reconcile()).toMatchObject({ code: 0, checked: amount, gaps: 0, sent: 0 });
      const received = await cliFixture.queue.keys();
      expect([...new Set(received)].sort()).toEqual(keys);
      expect(received.length - amount).toBeLessThanOrEqual(mostDuplicates);
      expect(new Set((await cliFixture.queue.drain()).map(({ Body }) => Body)).size, 'distinct bodies').toBe(amount);
      expect(await cliFixture.db.query("SELECT FROM reconciler.runs WHERE state IN ('running', 'sending')")).toEqual(
        [],
      );
    },
  };
}
