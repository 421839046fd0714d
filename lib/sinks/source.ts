import type { SinkSettings } from '../config/settings.js';
import { Failure } from '../support/errors.js';
import { backoff, pause } from '../support/rate.js';
import { awsRejection, type Service } from './aws-errors.js';
import { within } from './network.js';
import { limitsOf } from './profiles.js';

/** A queue or a stream could not be read. */
export class SourceError extends Failure {}

/** Makes a reader's requests, with the profile's time limit and retries. `waitMs` allows for a long poll. */
export function requester({ name, service }: { name: string; service: Service }, settings: SinkSettings) {
  const { timeoutMs, retries } = limitsOf(settings);
  return async <T>(request: (signal: AbortSignal) => Promise<T>, stop: AbortSignal, waitMs = 0): Promise<T> => {
    for (let retry = 0; ; retry++) {
      try {
        return await within(timeoutMs + waitMs, request, stop);
      } catch (cause) {
        const { kind, message } = awsRejection(cause, service);
        if (kind === 'broken' || retry === retries || stop.aborted) {
          throw new SourceError(`cannot read ${name}: ${message}`, { cause });
        }
        await pause(backoff(kind === 'throttled' ? retry + 2 : retry), stop);
      }
    }
  };
}
