import { describe, expect, test } from 'vitest';
import { testSinkContract } from './contract.js';
import { ids, KINDS, message, sinkWith, useDestinations } from './destinations.js';

const destinations = useDestinations();

describe.each(KINDS)('%s', (kind) => testSinkContract(kind, destinations));

describe.each(['queue', 'stream'] as const)('%s', (kind) => {
  test.each(['', '{}', '<html>It works</html>', '{"Records":[{},{}],"Successful":[{"Id":"x"}]}'])(
    'does not take HTTP 200 with %j for acceptance',
    async (body) => {
      const { gateway, settings } = await destinations[kind]();
      gateway.behave(() => ({ body }));
      const sink = await sinkWith({ ...settings, sinkRetries: '0' });
      for (const batch of [ids(1), ids(2)]) {
        for (const result of await Promise.allSettled(batch.map((id) => sink.send(message(id))))) {
          expect(result).toMatchObject({
            reason: { refused: false, message: expect.stringMatching(/was not that of a/) },
          });
        }
      }
    },
  );
});
