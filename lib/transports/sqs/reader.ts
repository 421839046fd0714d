import {
  ChangeMessageVisibilityCommand,
  DeleteMessageBatchCommand,
  GetQueueAttributesCommand,
  type Message,
  ReceiveMessageCommand,
} from '@aws-sdk/client-sqs';
import type { SqsSettings } from '../../config/sinks.js';
import { requester } from '../aws.js';
import { limitsOf } from '../network.js';
import { allOf, type Reader, type Reading, type Take } from '../reader.js';
import { Rejection } from '../sink.js';
import { connectQueue, jsonBytes } from './client.js';

/** Any long poll asks all of the queue's servers, so an empty answer means an empty queue. */
const WAIT_SECONDS = 1;
/** Twice the longest profile timeout, so that a message is not handed out again while its deletion hangs. */
const VISIBILITY_SECONDS = 60;
const BATCH = 10;
/** Pollers for a backlog. They run independently, so that one hanging request does not stop the reading. */
const POLLERS = 16;
const CLEAN_UP_MS = 3000;
const ACTIONS = 'sqs:ReceiveMessage, sqs:DeleteMessage and sqs:ChangeMessageVisibility';

/** Reads a queue that holds a dedicated copy of the events. Messages are deleted once their events are committed. */
export async function queueReader(settings: SqsSettings, { signal, flag = 'feedQueueUrl' }: Reading): Promise<Reader> {
  const { client, url: QueueUrl, service } = await connectQueue(settings, settings.url, flag, ACTIONS);
  const request = requester(service, settings);
  const { maxRequestBytes } = limitsOf(settings);

  async function receive(): Promise<Message[]> {
    const command = new ReceiveMessageCommand({
      QueueUrl,
      WaitTimeSeconds: WAIT_SECONDS,
      MaxNumberOfMessages: BATCH,
      VisibilityTimeout: VISIBILITY_SECONDS,
      MessageSystemAttributeNames: ['SentTimestamp'],
    });
    const reply = await request((abortSignal) => client.send(command, { abortSignal }), signal, WAIT_SECONDS * 1000);
    return reply.Messages ?? [];
  }

  async function remove(messages: Message[]): Promise<void> {
    const Entries = messages.map(({ ReceiptHandle }, index) => ({ Id: String(index), ReceiptHandle }));
    if (messages.length > 1 && jsonBytes({ QueueUrl, Entries }) > maxRequestBytes) {
      const half = messages.length >> 1;
      return allOf([remove(messages.slice(0, half)), remove(messages.slice(half))]);
    }
    const command = new DeleteMessageBatchCommand({ QueueUrl, Entries });
    const { Failed } = await request((abortSignal) => client.send(command, { abortSignal }), signal);
    if (Failed?.[0])
      throw new Rejection('transient', `it did not delete a message (${Failed[0].Code}); check the queue`);
  }

  /** Makes messages visible again now. One call each, since GoAWS has no batch form of it. It never rejects. */
  async function release(messages: Message[]): Promise<void> {
    const cleanUp = AbortSignal.timeout(CLEAN_UP_MS);
    const commands = messages.map(
      ({ ReceiptHandle }) => new ChangeMessageVisibilityCommand({ QueueUrl, ReceiptHandle, VisibilityTimeout: 0 }),
    );
    await Promise.allSettled(
      commands.map((command) => request((abortSignal) => client.send(command, { abortSignal }), cleanUp)),
    );
  }

  /** Returns whether the queue may hold more messages older than `began`. A cutoff is needed: a busy queue never empties. */
  async function poll(take: Take, began: number): Promise<boolean> {
    const messages = await receive();
    if (messages.length === 0) return false;
    await take(messages.map(({ Body = '' }) => Buffer.from(Body))).catch(async (error) => {
      await release(messages);
      throw error;
    });
    await remove(messages);
    const times = messages.map(({ Attributes }) => Number(Attributes?.SentTimestamp));
    return times.some((sentAt) => (sentAt ? sentAt <= began : messages.length === BATCH));
  }

  return {
    async catchUp(take) {
      const began = Date.now();
      const pollAll = async () => {
        while (await poll(take, began));
      };
      if (await poll(take, began)) await allOf(Array.from({ length: POLLERS }, pollAll));
    },
    inspect() {
      const command = new GetQueueAttributesCommand({ QueueUrl, AttributeNames: ['QueueArn'] });
      const asking = requester({ ...service, actions: 'sqs:GetQueueAttributes' }, settings);
      return asking((abortSignal) => client.send(command, { abortSignal }), signal);
    },
    close: () => client.destroy(),
  };
}
