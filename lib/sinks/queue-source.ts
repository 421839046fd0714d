import { ChangeMessageVisibilityCommand, DeleteMessageBatchCommand, ReceiveMessageCommand } from '@aws-sdk/client-sqs';
import type { SinkSettings } from '../config/settings.js';
import { limitsOf } from './profiles.js';
import { connectQueue, jsonBytes } from './queue-client.js';
import { requester, SourceError } from './source.js';

const LONG_POLL_SECONDS = 20;
/** Twice the longest profile timeout, so that a message is not handed out again while its deletion hangs. */
const VISIBILITY_SECONDS = 60;
const ACTIONS = 'sqs:ReceiveMessage, sqs:DeleteMessage and sqs:ChangeMessageVisibility';

export interface Received {
  body: string;
  receipt: string;
}

export type QueueSource = Awaited<ReturnType<typeof openQueueSource>>;

export async function openQueueSource(settings: SinkSettings, queueUrl: string) {
  const queue = await connectQueue(settings, queueUrl, '--queue', ACTIONS);
  const { client, url: QueueUrl } = queue;
  const request = requester(queue, settings);
  const { maxRequestBytes } = limitsOf(settings);

  /** Up to 10 messages. With `wait`, it polls long. */
  async function receive(wait: boolean, stop: AbortSignal): Promise<Received[]> {
    const WaitTimeSeconds = wait ? LONG_POLL_SECONDS : 0;
    const input = { QueueUrl, WaitTimeSeconds, MaxNumberOfMessages: 10, VisibilityTimeout: VISIBILITY_SECONDS };
    const { Messages = [] } = await request(
      (abortSignal) => client.send(new ReceiveMessageCommand(input), { abortSignal }),
      stop,
      WaitTimeSeconds * 1000,
    );
    return Messages.map(({ Body = '', ReceiptHandle = '' }) => ({ body: Body, receipt: ReceiptHandle }));
  }

  async function remove(messages: Received[], stop: AbortSignal): Promise<void> {
    const Entries = messages.map(({ receipt }, index) => ({ Id: String(index), ReceiptHandle: receipt }));
    if (messages.length > 1 && jsonBytes({ QueueUrl, Entries }) > maxRequestBytes) {
      const half = messages.length >> 1;
      await Promise.all([remove(messages.slice(0, half), stop), remove(messages.slice(half), stop)]);
      return;
    }
    const { Failed } = await request(
      (abortSignal) => client.send(new DeleteMessageBatchCommand({ QueueUrl, Entries }), { abortSignal }),
      stop,
    );
    if (Failed?.[0])
      throw new SourceError(`${queue.name} did not delete a message (${Failed[0].Code}); it will come again`);
  }

  /** Makes messages visible again now. One call each, since GoAWS has no batch form of it. It never rejects. */
  async function release(messages: Received[], stop: AbortSignal): Promise<void> {
    await Promise.allSettled(
      messages.map(({ receipt }) => {
        const input = { QueueUrl, ReceiptHandle: receipt, VisibilityTimeout: 0 };
        return request((abortSignal) => client.send(new ChangeMessageVisibilityCommand(input), { abortSignal }), stop);
      }),
    );
  }

  return { name: queue.name, receive, remove, release, close: () => client.destroy() };
}
