import type { Message as Returned } from 'amqplib';
import type { AmqpSettings } from '../../config/sinks.js';
import { readNotification } from '../../messages/parse.js';
import { batched } from '../../support/concurrency.js';
import { excerpt } from '../network.js';
import { Rejection, type Transport } from '../sink.js';
import { type AmqpConnection, amqpLink, amqpPlace } from './client.js';
import { isOurs, openManagement } from './management.js';

interface Entry {
  content: Buffer;
  headers: Record<string, string>;
}

const blockage = (reason: string) =>
  new Rejection('throttled', `the broker blocks publishers (${excerpt(reason)}); free its memory or disk`);

function whyUnconfirmed(error: Error, content: Buffer): Error {
  if (error.message === 'message nacked')
    return new Rejection('throttled', 'a queue is full or down, and did not take it; check its limit and consumer');
  // One message that is too large closes the channel for all.
  const limit = Number(/is larger than .*max size (\d+)/.exec(error.message)?.[1]);
  if (!(content.length > limit)) return error;
  return new Rejection('refused', `the message is over ${limit} bytes; raise the broker's max_message_size`);
}

/** A headers exchange routes by these, so the event's name is MinIO's in every dialect. */
function headersOf(bucket: string, body: string): Entry['headers'] {
  const name = readNotification(body).events[0]?.record.eventName;
  return { 'minio-bucket': bucket, ...(typeof name === 'string' && { 'minio-event': name.replace(/^(s3:)?/, 's3:') }) };
}

export async function amqpTransport(settings: AmqpSettings): Promise<Transport<Entry>> {
  const { exchange, routingKey } = settings;
  const link = await amqpLink(settings);
  const destination = `AMQP exchange ${exchange} at ${amqpPlace(settings.url)}`;

  const management = settings.managementUrl ? await openManagement(settings, settings.managementUrl) : undefined;
  const unbound = () =>
    new Rejection(
      'transient',
      `no queue of the application is bound to it for the routing key ${JSON.stringify(routingKey)}; ` +
        'check amqpRoutingKey, and start the application',
    );

  /** A feed reader's queue alone satisfies `mandatory`, so check that a queue of the application is bound too. */
  const checkBindings = batched<void, never>(async () => {
    const found = await management?.exchange(exchange);
    const queues = (found && (await management?.boundQueues(found))) ?? [];
    if (queues.length > 0 && queues.every(isOurs)) throw unbound();
    return [];
  });

  /** A broker also confirms a message that it cannot route. With `mandatory`, it returns that message first. */
  function publish(connection: AmqpConnection, { content, headers }: Entry): Promise<void> {
    const { model, channel, blocked } = connection;
    if (blocked) throw blockage(blocked);
    return new Promise((resolve, reject) => {
      const onBlocked = (reason: string) => reject(blockage(reason));
      const onReturn = (returned: Returned) => {
        if (returned.content.equals(content)) reject(unbound());
      };
      const options = { contentType: 'application/json', headers, mandatory: true, persistent: true };
      channel.publish(exchange, routingKey, content, options, (error) => {
        channel.off('return', onReturn);
        model.off('blocked', onBlocked);
        if (error) reject(whyUnconfirmed(connection.failure ?? error, content));
        else resolve();
      });
      channel.on('return', onReturn);
      model.on('blocked', onBlocked);
    });
  }

  return {
    destination,
    concurrency: 200,
    maxBatchEntries: 1,
    maxBatchBytes: 0,
    encode: ({ body, bucket }) => ({
      entry: { content: Buffer.from(body), headers: headersOf(bucket, body) },
      bytes: 0,
    }),

    async deliver([entry], signal) {
      if (management) await checkBindings();
      await link.use(signal, (connection) => publish(connection, entry as Entry));
      if (management) await checkBindings();
      return ['accepted'];
    },

    inspect: () =>
      link.inspect(destination, async ({ channel }) => {
        await channel.checkExchange(exchange);
        await checkBindings();
        const unknown = `only a send shows that a queue is bound for the routing key ${JSON.stringify(routingKey)}`;
        return [
          { name: 'broker', result: 'pass', detail: destination },
          { name: 'send', result: 'unverified', detail: `${unknown}; "drill" makes one`, causeId: 'routing key' },
        ];
      }),
    close() {
      link.close();
      management?.close();
    },
  };
}
