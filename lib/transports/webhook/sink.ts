import type { WebhookSettings } from '../../config/sinks.js';
import { formatDuration } from '../../support/duration.js';
import { UsageError } from '../../support/errors.js';
import { httpClient, type Reply } from '../../support/http-client.js';
import { readCaFile } from '../../support/text-file.js';
import { networkRejection } from '../network.js';
import { Rejection, type Transport } from '../sink.js';

/** Only the status counts. A short body is read to its end, so that the connection can be kept. */
const ENOUGH_REPLY_BYTES = 64 * 1024;

export async function webhookTransport(settings: WebhookSettings): Promise<Transport<string>> {
  const url = new URL(settings.url);
  const headers = { 'content-type': 'application/json', ...authorization(settings.token) };
  const post = { method: 'POST', path: url.pathname + url.search, headers, enoughBytes: ENOUGH_REPLY_BYTES };
  const client = httpClient(url, await readCaFile(settings.sinkCaFile, 'sinkCaFile'));
  return {
    // The path of a webhook is often its secret.
    destination: `webhook ${url.origin}`,
    concurrency: 16,
    maxBatchEntries: 1,
    maxBatchBytes: 0,
    encode: ({ body }) => ({ entry: body, bytes: 0 }),

    async deliver([body], signal) {
      const reply = await client.exchange({ ...post, body, signal }).catch((error) => {
        throw networkRejection(error, 'webhookUrl');
      });
      if (reply.status < 200 || reply.status > 299) throw rejectionOf(reply);
      return ['accepted'];
    },

    async inspect() {
      const token = settings.token ? 'with a token' : 'without a token';
      const detail = `${url.origin}, ${token}; only posting an event would show that it accepts one`;
      return [{ name: 'webhook', result: 'unverified', detail }];
    },
    close: client.close,
  };
}

/** As MinIO does: one word is a bearer token, and two are a scheme and its credentials. */
function authorization(token: string | undefined): { authorization?: string } {
  if (!token) return {};
  const words = token.trim().split(/ +/);
  if (words.length > 2 || !words.every((word) => /^[!-~]+$/.test(word))) {
    throw new UsageError('webhookToken is not valid: expected a token, or a scheme and a token, in printable ASCII');
  }
  return { authorization: (words.length === 1 ? ['Bearer', ...words] : words).join(' ') };
}

/** The reply's body is left out, since it may echo the token. */
function rejectionOf({ status, headers }: Reply): Rejection {
  const answered = `it answered HTTP ${status}`;
  if (status === 408 || status === 429 || status >= 500) {
    const waitMs = retryAfterMs(headers['retry-after']);
    const asked = waitMs > 0 ? ` and asked for a wait of ${formatDuration(waitMs)}` : '';
    const remedy = status === 429 ? 'lower emitRate' : "check the consumer's log";
    return new Rejection(status === 429 ? 'throttled' : 'transient', `${answered}${asked}; ${remedy}`, waitMs);
  }
  if (status < 400)
    return new Rejection('broken', `${answered}, and no redirect is followed; set webhookUrl to the final address`);
  if (status === 401 || status === 403) return new Rejection('broken', `${answered}; check webhookToken`);
  if ([400, 409, 413, 422].includes(status)) {
    return new Rejection('refused', `it refused the message with HTTP ${status}; check the consumer's log`);
  }
  return new Rejection('broken', `${answered}; check webhookUrl`);
}

/** The header holds seconds or a date. */
function retryAfterMs(header = ''): number {
  const ms = /^\d+(\.\d+)?$/.test(header) ? Number(header) * 1000 : Date.parse(header) - Date.now();
  return Math.max(ms || 0, 0);
}
