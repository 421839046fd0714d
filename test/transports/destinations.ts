import { beforeAll, onTestFinished } from 'vitest';
import { loadConfig, onePipeline } from '../../lib/config/load.js';
import { openSink } from '../../lib/transports/destinations.js';
import { uniqueName } from '../services/aws.js';
import { awsError, type Behaviour, type Request, startGateway } from '../services/gateway.js';
import { type KinesisServer, startKinesis } from '../services/kinesis.js';
import { type Sqs, startSqs } from '../services/sqs.js';

export async function sinkWith(settings: Record<string, string>) {
  const sink = await openSink(onePipeline(await loadConfig({ overrides: { bucket: 'data', ...settings } })));
  onTestFinished(() => sink.close());
  return sink;
}

/** A message whose body is `{ id }`. */
export const message = (id: string, key = id, body: object = { id }) => ({
  body: JSON.stringify(body),
  bucket: 'data',
  key,
  sendId: id,
});

export const ids = (count: number) => Array.from({ length: count }, (_, index) => `m${index}`);

type Tls = Parameters<typeof startGateway>[1];

export async function gatewayTo(upstream?: string, tls?: Tls) {
  const gateway = await startGateway(upstream, tls);
  onTestFinished(() => gateway.stop());
  return gateway;
}

const queueEntries = ({ body }: Request) => JSON.parse(body).Entries ?? [JSON.parse(body)];
const streamRecords = ({ body }: Request) => JSON.parse(body).Records ?? [];
const recordId = ({ Data }) => JSON.parse(Buffer.from(Data, 'base64').toString()).id;

/**
 * Each kind of destination, fresh, behind a gateway. `idsIn` names the messages of a request, `failing` fails the
 * chosen ones as that service would while the rest go through, and `bodies` is what arrived.
 */
export function useDestinations() {
  let sqs: Sqs;
  let kinesis: KinesisServer;
  beforeAll(async () => {
    [sqs, kinesis] = await Promise.all([startSqs(), startKinesis()]);
    return () => Promise.all([sqs.stop(), kinesis.stop()]);
  });

  async function queue(tls?: Tls, name = uniqueName('queue'), attributes = {}) {
    const created = await sqs.createQueue(name, attributes);
    const gateway = await gatewayTo(sqs.endpoint, tls);
    const entryId = ({ MessageBody }) => JSON.parse(MessageBody).id;
    return {
      ...created,
      gateway,
      settings: { queueUrl: gateway.url + new URL(created.url).pathname },
      throttled: awsError('com.amazonaws.sqs#RequestThrottled'),
      entriesIn: queueEntries,
      idsIn: (request: Request) => queueEntries(request).map(entryId),
      failing:
        (fails: (id: string) => boolean): Behaviour =>
        async (request, forward) => {
          const entries = queueEntries(request);
          const failed = entries.filter((entry) => fails(entryId(entry)));
          if (failed.length === 0) return forward();
          if (request.action === 'SendMessage') return awsError('InternalError', 500);
          const Entries = entries.filter((entry) => !failed.includes(entry));
          const rest = Entries.length > 0 ? (await forward({ ...JSON.parse(request.body), Entries })).body : '{}';
          const Failed = failed.map(({ Id }) => ({ Id, Code: 'InternalError', SenderFault: false }));
          return { body: { ...JSON.parse(rest), Failed } };
        },
    };
  }

  async function stream(tls?: Tls, shards = 1) {
    const created = await kinesis.createStream(shards);
    const gateway = await gatewayTo(kinesis.endpoint, tls);
    return {
      ...created,
      gateway,
      settings: { streamName: created.name, streamEndpoint: gateway.url },
      throttled: awsError('ProvisionedThroughputExceededException'),
      idsIn: (request: Request) => streamRecords(request).map(recordId),
      failing:
        (fails: (id: string) => boolean): Behaviour =>
        async (request, forward) => {
          const failed = streamRecords(request).map((record) => fails(recordId(record)));
          if (!failed.includes(true)) return forward();
          const Records = streamRecords(request).filter((_, index) => !failed[index]);
          const rest = Records.length > 0 && JSON.parse((await forward({ StreamName: created.name, Records })).body);
          return {
            body: { Records: failed.map((no) => (no ? { ErrorCode: 'InternalFailure' } : rest.Records.shift())) },
          };
        },
    };
  }

  async function webhook(tls?: Tls) {
    const consumer = await gatewayTo();
    const gateway = await gatewayTo(consumer.url, tls);
    const idsIn = ({ body }: Request) => [JSON.parse(body).id];
    return {
      gateway,
      settings: { webhookUrl: `${gateway.url}/hooks/secret-path` },
      bodies: async () => consumer.requests.map(({ body }) => JSON.parse(body)),
      throttled: { status: 429 },
      idsIn,
      failing:
        (fails: (id: string) => boolean): Behaviour =>
        (request, forward) =>
          idsIn(request).some(fails) ? { status: 500 } : forward(),
    };
  }

  return { queue, fifo: (tls?: Tls) => queue(tls, `${uniqueName('queue')}.fifo`), stream, webhook };
}

export const KINDS = ['queue', 'fifo', 'stream', 'webhook'] as const;
