import { once } from 'node:events';
import net, { type Socket } from 'node:net';
import tls from 'node:tls';
import { freePort } from './process.js';

/** One publish, or a Kafka partition's batch. */
export interface Publish {
  body: string;
}

/** `hang` drops it, and `stall` lets it through and drops the answer. A status is answered as that broker's failure. */
type Fate = 'forward' | 'hang' | 'stall' | { status: number };
type Behaviour = (request: Publish, forward: () => Fate) => Fate;

/** One connection through the gateway. */
interface Wire {
  toBroker(bytes: Buffer): void;
  toClient(bytes: Buffer | string): void;
  judge(body: Buffer): Fate;
  /** Kafka only: the reply that the client gets in place of the broker's. Both start after the correlation id. */
  amend(api: number, reply: Buffer): Buffer;
  ports: { broker: number; gateway: number };
}

/** `sizeOf` gives the size of the frame that the bytes start with, once that is known. */
type Protocol = (wire: Wire) => {
  sizeOf(bytes: Buffer): number | undefined;
  fromClient(frame: Buffer): void;
  fromBroker(frame: Buffer): void;
};

export const NATS: Protocol = ({ toBroker, toClient, judge }) => {
  const muted = new Set<string>();
  let inbox = '';
  const wordsOf = (bytes: Buffer) => bytes.subarray(0, bytes.indexOf('\r\n')).toString().split(' ');
  return {
    sizeOf(bytes) {
      const [end, words] = [bytes.indexOf('\r\n'), wordsOf(bytes)];
      return end < 0 ? undefined : end + 2 + (/^H?(PUB|MSG)$/.test(words[0]) ? Number(words.at(-1)) + 2 : 0);
    },
    fromClient(frame) {
      const [verb, subject, reply] = wordsOf(frame);
      if (verb === 'SUB') inbox ||= reply;
      const fate = /^H?PUB$/.test(verb) && !subject.startsWith('$JS') ? judge(frame) : 'forward';
      if (fate === 'stall') muted.add(reply);
      if (fate === 'forward' || fate === 'stall') toBroker(frame);
      if (typeof fate === 'string') return;
      const answer = JSON.stringify({ error: { code: fate.status, description: 'injected' } });
      toClient(`MSG ${reply} ${inbox} ${answer.length}\r\n${answer}\r\n`);
    },
    fromBroker: (frame) => muted.has(wordsOf(frame)[1]) || toClient(frame),
  };
};

const [PUBLISH, ACK, NACK] = [0x003c0028, 0x003c0050, 0x003c0078];

const BLOCKED = Buffer.from('\x01\0\0\0\0\0\x10\0\x0a\0\x3c\x0blow on disk\xce', 'latin1');

/** The status 507 blocks the connection, as an alarm does. Any other is a nack. */
export const AMQP: Protocol = ({ toBroker, toClient, judge }) => {
  const methodOf = (frame: Buffer) => frame[0] === 1 && frame.readUInt32BE(7);
  /** The client's number for each publish that the broker got, by the broker's. Null when its answer is dropped. */
  const numbers: (number | null)[] = [null];
  let [published, parts] = [0, []];
  function confirm(channel: number, method: number, number: number) {
    const frame = Buffer.alloc(21);
    frame.set([1, 0, channel, 0, 0, 0, 13]);
    frame.writeUInt32BE(method, 7);
    frame.writeUInt32BE(number, 15);
    frame[20] = 0xce;
    toClient(frame);
  }
  return {
    sizeOf: (bytes) => (bytes.length < 8 ? undefined : bytes[0] === 0x41 ? 8 : bytes.readUInt32BE(3) + 8),
    fromClient(frame) {
      if (methodOf(frame) !== PUBLISH && parts.length === 0) return toBroker(frame);
      // A method, a header, and a body that fits one frame.
      if (parts.push(frame) < 3) return;
      const [fate, whole, number] = [judge(frame), Buffer.concat(parts.splice(0)), ++published];
      if (typeof fate !== 'string') return fate.status === 507 ? toClient(BLOCKED) : confirm(frame[2], NACK, number);
      if (fate === 'hang') return;
      numbers.push(fate === 'stall' ? null : number);
      toBroker(whole);
    },
    fromBroker(frame) {
      const method = methodOf(frame);
      if (method !== ACK && method !== NACK) return toClient(frame);
      const last = frame.readUInt32BE(15);
      for (let at = frame[19] & 1 ? 1 : last; at <= last; at++) {
        if (numbers[at]) confirm(frame[2], method, numbers[at]);
        numbers[at] = null;
      }
    },
  };
};

const [PRODUCE, SASL_HANDSHAKE, API_VERSIONS, SASL_AUTHENTICATE] = [0, 17, 18, 36];
export const int16 = (value: number) => Buffer.of(value >> 8, value);
export const int32 = (value: number) => Buffer.concat([int16(value >> 16), int16(value)]);
const string = (text: string) => Buffer.concat([int16(text.length), Buffer.from(text)]);

/** A status is one of Kafka's error codes. The mock cluster has no SASL, so with `plainLogin` the gateway offers PLAIN. */
export const kafkaProtocol =
  (plainLogin?: string): Protocol =>
  ({ toBroker, toClient, judge, amend, ports }) => {
    const apis = new Map<number, number>();
    const [muted, asksVersions] = [new Set<number>(), new Set<number>()];
    const addressOf = (port: number) => Buffer.concat([string('127.0.0.1'), int32(port)]);
    function answer(id: number, ...fields: Buffer[]) {
      const body = Buffer.concat([int32(id), ...fields]);
      toClient(Buffer.concat([int32(body.length), body]));
    }
    return {
      sizeOf: (bytes) => (bytes.length < 4 ? undefined : bytes.readInt32BE() + 4),
      fromClient(frame) {
        const [api, id] = [frame.readInt16BE(4), frame.readInt32BE(8)];
        const body = frame.subarray(14 + Math.max(0, frame.readInt16BE(12)));
        apis.set(id, api);
        if (api === API_VERSIONS && plainLogin) asksVersions.add(id);
        if (api === SASL_HANDSHAKE)
          return answer(id, int16(body.includes('PLAIN') ? 0 : 33), int32(1), string('PLAIN'));
        if (api === SASL_AUTHENTICATE)
          return answer(id, int16(body.subarray(4).toString() === plainLogin ? 0 : 58), string('no'), int32(0));
        const fate = api === PRODUCE ? judge(body) : 'forward';
        if (fate === 'stall') muted.add(id);
        if (fate === 'forward' || fate === 'stall') toBroker(frame);
        if (typeof fate === 'string') return;
        const topicAndPartition = body.subarray(8, 14 + body.readInt16BE(12) + 8);
        answer(id, topicAndPartition, int16(fate.status), Buffer.alloc(28));
      },
      fromBroker(frame) {
        const id = frame.readInt32BE(4);
        if (asksVersions.has(id) && frame.readInt16BE(8) === 0) {
          const sasl = [SASL_HANDSHAKE, 0, 1, SASL_AUTHENTICATE, 0, 0].map(int16);
          return answer(id, int16(0), int32(frame.readInt32BE(10) + 2), ...sasl, frame.subarray(14));
        }
        // Clients go where the cluster says that it is.
        const at = frame.indexOf(addressOf(ports.broker));
        if (at >= 0) addressOf(ports.gateway).copy(frame, at);
        if (!muted.has(id)) answer(id, amend(apis.get(id), frame.subarray(8)));
        apis.delete(id);
      },
    };
  };

/** A server in front of a broker that records publishes and injects faults. With `secure` it speaks TLS from the start. */
export async function startBrokerGateway(protocol: Protocol, brokerPort: number, secure?: tls.TlsOptions) {
  const passThrough: Behaviour = (_request, forward) => forward();
  let behaviour = passThrough;
  const unchanged: Wire['amend'] = (_api, reply) => reply;
  let amendment = unchanged;
  const requests: Publish[] = [];
  const sockets = new Set<Socket>();
  const port = await freePort();

  function join(client: Socket) {
    const broker = net.connect(brokerPort, '127.0.0.1');
    const { sizeOf, fromClient, fromBroker } = protocol({
      toBroker: (bytes) => broker.write(bytes),
      toClient: (bytes) => client.write(bytes),
      judge(body) {
        requests.push({ body: body.toString() });
        return behaviour(requests.at(-1), () => 'forward');
      },
      amend: (api, reply) => amendment(api, reply),
      ports: { broker: brokerPort, gateway: port },
    });
    for (const [socket, other, take] of [
      [client, broker, fromClient],
      [broker, client, fromBroker],
    ] as const) {
      let bytes = Buffer.of();
      sockets.add(socket.setNoDelay(true));
      socket.on('error', () => {}).on('close', () => other.end());
      socket.on('data', (chunk) => {
        bytes = Buffer.concat([bytes, chunk]);
        for (let size = sizeOf(bytes); size !== undefined && size <= bytes.length; size = sizeOf(bytes)) {
          take(bytes.subarray(0, size));
          bytes = bytes.subarray(size);
        }
      });
    }
  }

  const server = secure ? tls.createServer(secure, join) : net.createServer(join);
  const listen = () => once(server.listen(port, '127.0.0.1'), 'listening');
  await listen();
  return {
    port,
    requests,
    /** With no argument, publishes pass through again. */
    behave(next = passThrough) {
      behaviour = next;
    },
    /** With no argument, replies pass through again. */
    amend(next = unchanged) {
      amendment = next;
    },
    /** After `stop`, on the same port. */
    listen,
    async stop() {
      const closed = new Promise((resolve) => server.close(resolve));
      for (const socket of sockets) socket.destroy();
      await closed;
    },
  };
}
