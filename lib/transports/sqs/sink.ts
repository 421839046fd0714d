import { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { SendMessageBatchCommand, SendMessageCommand } from '@aws-sdk/client-sqs';
import type { SqsSettings } from '../../config/sinks.js';
import { log } from '../../support/log.js';
import { pacer } from '../../support/timing.js';
import { awsRejection, refusalOf, unconfirmed } from '../aws.js';
import { limitsOf } from '../network.js';
import { digest, type Message, Rejection, type Transport } from '../sink.js';
import { connectQueue, inspectQueue, jsonBytes } from './client.js';

/** GoAWS lists a batch's results under names of its own, which the SDK would discard. This renames them first. */
function understandGoAws(command: SendMessageBatchCommand): SendMessageBatchCommand {
  command.middlewareStack.add(
    (next) => async (request) => {
      const result = await next(request);
      const response = result.response as { body: Readable };
      response.body = Readable.from([Buffer.from(standardReply(await text(response.body)))]);
      return result;
    },
    { step: 'deserialize', priority: 'low' },
  );
  return command;
}

function standardReply(body: string): string {
  try {
    const { SendMessageBatchResultEntry: Successful, BatchResultErrorEntry: Failed } = JSON.parse(body);
    return Successful || Failed ? JSON.stringify({ Successful, Failed }) : body;
  } catch {
    return body;
  }
}

interface Entry {
  MessageBody: string;
  MessageGroupId?: string;
  MessageDeduplicationId?: string;
}

/** SQS allows only the characters of XML, and some of its imitators none above U+FFFF. Escaped, the JSON is the same. */
function queueSafe(json: string): string {
  return json.replace(/[\ud800-\udfff\ufffe\uffff]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16)}`);
}

export async function queueTransport(settings: SqsSettings): Promise<Transport<Entry>> {
  const queue = await connectQueue(settings, settings.url, 'QUEUE_URL', 'sqs:SendMessage');
  const { client, url: QueueUrl, service } = queue;
  const { maxRequestBytes, concurrency, sendCallsPerSecond, fifoMessagesPerSecond } = limitsOf(settings);
  const callsPerSecond = sendCallsPerSecond?.[queue.fifo ? 'fifo' : 'standard'];
  const callPacer = pacer(callsPerSecond);
  // A batch counts as several calls where its messages are the tighter limit.
  const callsPerMessage =
    queue.fifo && callsPerSecond && fifoMessagesPerSecond ? callsPerSecond / fifoMessagesPerSecond : 0;
  let batchesWork = true;

  /** JSON takes at most 7 bytes for a character, so nearly every message need not be measured. */
  function fits(message: Message): boolean {
    const isSurelySmall = 7 * (message.body.length + QueueUrl.length) + 200 <= maxRequestBytes;
    return isSurelySmall || jsonBytes({ QueueUrl, ...entryOf(message) }) <= maxRequestBytes;
  }

  function entryOf({ body, bucket, key, sendId }: Message): Entry {
    const ids = queue.fifo && { MessageGroupId: digest(bucket, key), MessageDeduplicationId: digest(sendId, body) };
    return { MessageBody: queueSafe(body), ...ids };
  }

  async function sendBatch(entries: Entry[], abortSignal: AbortSignal) {
    const Entries = entries.map((entry, index) => ({ Id: String(index), ...entry }));
    const command = understandGoAws(new SendMessageBatchCommand({ QueueUrl, Entries }));
    const { Successful, Failed } = await client.send(command, { abortSignal });
    if (!Successful?.length && !Failed?.length) {
      batchesWork = false;
      throw new Rejection('refused', 'its reply to a batch named no message');
    }
    return Entries.map(({ Id }) => {
      const failed = Failed?.find((result) => result.Id === Id);
      if (!failed) return Successful?.some((result) => result.Id === Id) ? 'accepted' : unconfirmed(service);
      return refusalOf(
        { code: failed.Code ?? 'no code', message: failed.Message, senderFault: failed.SenderFault },
        service,
      );
    });
  }

  return {
    destination: queue.name,
    concurrency,
    get maxBatchEntries() {
      return batchesWork ? 10 : 1;
    },
    maxBatchBytes: maxRequestBytes - jsonBytes({ QueueUrl, Entries: [] }),

    fits,

    encode(message) {
      const entry = entryOf(message);
      if (!fits(message)) {
        log.warn(
          { bucket: message.bucket, key: message.key, maxRequestBytes },
          'a message is over maxRequestBytes even when compacted; sending it anyway',
        );
      }
      return { entry, bytes: jsonBytes(entry) + '"Id":"0",,'.length };
    },

    pace: (entries, signal) => callPacer(Math.max(1, entries.length * callsPerMessage), signal),

    async deliver(entries, abortSignal) {
      try {
        if (entries.length > 1) return await sendBatch(entries, abortSignal);
        // The SDK throws unless the reply has the body's checksum.
        await client.send(new SendMessageCommand({ QueueUrl, ...(entries[0] as Entry) }), { abortSignal });
        return ['accepted'];
      } catch (error) {
        throw awsRejection(error, service);
      }
    },

    inspect: () => inspectQueue(queue, settings),
    close: () => client.destroy(),
  };
}
