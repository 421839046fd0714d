import { nkeyAuthenticator, nkeys } from '@nats-io/transport-node';
import { beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { NATS } from '../services/broker-gateway.js';
import { type Certificates, createCertificates } from '../services/certificates.js';
import { startNats } from '../services/nats.js';
import { freePort } from '../services/process.js';
import { waitFor } from '../services/wait.js';
import { BROKERS, gatewayBefore, useBrokers } from './brokers.js';
import { testSinkContract } from './contract.js';
import { ids, message, sinkWith } from './destinations.js';

const brokers = useBrokers();
const { servers } = brokers;
let certificates: Certificates;
beforeAll(async () => {
  certificates = await createCertificates();
});

const open = (settings) => sinkWith({ sinkRetries: '0', ...settings });
const send = async (settings, sent = message('m')) => (await open(settings)).send(sent);
const inspect = async (settings) => (await open(settings)).inspect();
const large = message('large', 'large', { id: 'x'.repeat(120_000) });
const finding = (result: string, detail: RegExp) =>
  expect.objectContaining({ result, detail: expect.stringMatching(detail) });

/** Fails without using up an attempt, and without a secret. */
async function expectFailure(settings, cause: RegExp) {
  const error = await send(settings).catch((error) => error);
  expect(error).toMatchObject({ refused: false, message: expect.stringMatching(cause) });
  expect(JSON.stringify([error.message, await inspect(settings)])).not.toContain('SECRET');
}

describe.each(BROKERS)('%s', (kind) => {
  testSinkContract(kind, brokers);

  test('keeps a deliberate second attempt', async () => {
    const { settings, bodies } = await brokers[kind]();
    await send(settings);
    await send(settings);
    expect(await bodies()).toEqual([{ id: 'm' }, { id: 'm' }]);
  });

  test('shows a client certificate', async () => {
    const { settings, bodies } = await brokers[kind]({ ...certificates, requestCert: true });
    const trusting = { ...settings, sinkCaFile: certificates.caFile };
    await expect(send(trusting)).rejects.toThrow(/cannot send/);
    await send({ ...trusting, sinkCertFile: certificates.certFile, sinkKeyFile: certificates.keyFile });
    expect(await bodies()).toHaveLength(1);
    await expect(
      open({ ...trusting, sinkCertFile: certificates.certFile, sinkKeyFile: certificates.caFile }),
    ).rejects.toThrow(/must be a PEM certificate and its key/);
  });
});

describe('NATS', () => {
  async function own(...args: Parameters<typeof startNats>) {
    const server = await startNats(...args);
    onTestFinished(() => server.stop());
    const stream = await server.createStream();
    const as = (login: string) => ({ natsUrl: `nats://${login}127.0.0.1:${server.port}`, natsSubject: stream.subject });
    return { ...stream, as };
  }

  test('names a missing stream, though a plain subscriber listens', async () => {
    const listener = await servers.nats.client();
    onTestFinished(() => listener.close());
    listener.subscribe('unkept', { callback: (_, heard) => void heard.respond('{"seq":1}') });
    await listener.flush();
    const settings = { natsUrl: servers.nats.url, natsSubject: 'unkept' };
    await expectFailure(settings, /no JetStream stream takes the subject unkept/);
    expect(await inspect(settings)).toContainEqual(finding('fail', /no JetStream stream/));
  });

  test('names a full stream, and refuses only a message that is too large', async () => {
    const { settings } = await brokers.nats(undefined, { max_msgs: 1, discard: 'new', max_msg_size: 1000 });
    await expect(send(settings, large)).rejects.toMatchObject({ refused: true });
    await send(settings);
    await expectFailure(settings, /the stream is full \(maximum messages exceeded\)/);
  });

  test('does not count an acknowledgement from a stream that keeps nothing', async () => {
    const { name, settings, bodies } = await brokers.nats(undefined, { retention: 'interest' });
    const addConsumer = (durable_name: string, filter_subject: string) =>
      servers.nats.api(`CONSUMER.DURABLE.CREATE.${name}.${durable_name}`, {
        stream_name: name,
        config: { durable_name, filter_subject, ack_policy: 'explicit' },
      });
    await addConsumer('other', `${name}.other`);
    await addConsumer('bucket-reconciler-1', `${name}.events`);
    await expectFailure(settings, /interest retention and no consumer/);
    await addConsumer('application', `${name}.*`);
    await send(settings);
    expect(await bodies()).toHaveLength(1);
  });

  test.each([
    [{ max_msgs: 10 }, 'warn', /set discard to new/],
    [{ max_msgs_per_subject: 1 }, 'warn', /at 1 a subject/],
    [{ storage: 'memory' }, 'warn', /lost at a restart/],
    [{ no_ack: true }, 'fail', /acknowledges nothing/],
    [{ max_msgs: 10, discard: 'new' }, 'pass', /limits retention/],
  ])('judges a stream with %j', async (stream, result, detail) => {
    expect(await inspect((await brokers.nats(undefined, stream)).settings)).toContainEqual(finding(result, detail));
  });

  test('core NATS sends as MinIO does, waits for the server, and promises no more', async () => {
    const listener = await servers.nats.client();
    onTestFinished(() => listener.close());
    const heard = [];
    listener.subscribe('core', { callback: (_, each) => void heard.push([each.string(), each.reply, each.headers]) });
    await listener.flush();
    const gateway = await gatewayBefore(NATS, servers.nats.port);
    const settings = { natsUrl: `nats://127.0.0.1:${gateway.port}`, natsSubject: 'core', natsJetstream: 'false' };
    const sink = await open(settings);
    await sink.send(message('m'));
    await listener.flush();
    expect(heard).toEqual([['{"id":"m"}', '', undefined]]);
    expect(await sink.inspect()).toContainEqual(finding('warn', /keeps nothing/));
    gateway.behave(() => {
      void gateway.stop();
      return 'hang';
    });
    await expect(sink.send(message('cut'))).rejects.toThrow(/the connection was cut/);
  });

  test('logs in with a password or an NKey, and needs no more than the right to publish', async () => {
    const key = nkeys.createUser();
    const users = `{ nkey: ${key.getPublicKey()} }, { user: all, password: "p@/ä-SECRET" },
      { user: writer, password: SECRET, permissions: { publish: "*.events" } },
      { user: reader, password: SECRET, permissions: { publish: "$JS.>" } }`;
    const { as, messages } = await own(`authorization { users: [${users}] }`, {
      authenticator: nkeyAuthenticator(key.getSeed()),
    });
    await send(as(`all:${encodeURIComponent('p@/ä-SECRET')}@`));
    await send({ ...as(''), natsCredentials: Buffer.from(key.getSeed()).toString() });
    await send(as('writer:SECRET@'));
    expect(await messages()).toHaveLength(3);
    expect(await inspect(as('writer:SECRET@'))).toContainEqual(finding('unverified', /lacks a right/));
    await expectFailure(as('all:wrong-SECRET@'), /refused the login/);
    for (const natsJetstream of ['true', 'false'])
      await expectFailure({ ...as('reader:SECRET@'), natsJetstream }, /lacks a right.*\.events/);
    await expect(open({ ...as(''), natsCredentials: 'SECRET' })).rejects.toThrow(/^natsCredentials holds no/);
  });

  test('logs in with a token over TLS, and never falls back to plain text', async () => {
    const { caFile, certFile, keyFile } = certificates;
    const config = `authorization { token: SECRET }\ntls { cert_file: "${certFile}", key_file: "${keyFile}" }`;
    const { as, messages } = await own(config, { token: 'SECRET', tls: { caFile } });
    await expectFailure(as('SECRET@'), /certificate is not trusted/);
    await send({ ...as('SECRET@'), sinkCaFile: caFile });
    expect(await messages()).toHaveLength(1);
    await expectFailure({ natsUrl: servers.nats.url.replace('nats', 'tls'), natsSubject: 'a' }, /offers no TLS/);
  });

  test('logs in with a .creds file', async () => {
    const [operator, account, user] = [nkeys.createOperator(), nkeys.createAccount(), nkeys.createUser()];
    const encode = (part) =>
      Buffer.from(part instanceof Uint8Array ? part : JSON.stringify(part)).toString('base64url');
    function issue(by, to, nats) {
      const claims = { iss: by.getPublicKey(), sub: to.getPublicKey(), nats: { version: 2, ...nats } };
      const signed = `${encode({ typ: 'JWT', alg: 'ed25519-nkey' })}.${encode(claims)}`;
      return `${signed}.${encode(by.sign(Buffer.from(signed)))}`;
    }
    const unlimited = { subs: -1, data: -1, payload: -1 };
    const system = nkeys.createAccount();
    const accounts = [account, system].map(
      (each) =>
        `${each.getPublicKey()}: ${issue(operator, each, { type: 'account', limits: { ...unlimited, conn: -1 } })}`,
    );
    const server = await startNats(`operator: ${issue(operator, operator, { type: 'operator' })}
      system_account: ${system.getPublicKey()}\nresolver: MEMORY\nresolver_preload { ${accounts.join('\n')}\n}`);
    onTestFinished(() => server.stop());
    const block = (name: string, text: string) => `-----BEGIN ${name}-----\n${text}\n------END ${name}------\n`;
    const natsCredentials =
      block('NATS USER JWT', issue(account, user, { type: 'user', ...unlimited })) +
      block('USER NKEY SEED', Buffer.from(user.getSeed()).toString());
    const settings = { natsUrl: server.url, natsSubject: 'core', natsJetstream: 'false' };
    await expectFailure(settings, /refused the login/);
    await send({ ...settings, natsCredentials });
  });
});

describe('AMQP', () => {
  test('names an unroutable message', async () => {
    const { settings } = await brokers.amqp();
    await expectFailure({ ...settings, amqpRoutingKey: 'typo' }, /is bound to it for the routing key "typo"/);
  });

  test('names a missing exchange, leaves it to MinIO to declare, and then goes on', async () => {
    const settings = { amqpUrl: servers.rabbit.url, amqpExchange: 'undeclared' };
    await expectFailure(settings, /the exchange does not exist/);
    const sink = await open(settings);
    await expect(sink.send(message('early'))).rejects.toThrow();
    await servers.rabbit.withChannel(async (channel) => {
      await expect(channel.checkExchange('undeclared')).rejects.toThrow(/NOT-FOUND/);
    });
    await servers.rabbit.withChannel(async (channel) => {
      await channel.assertExchange('undeclared', 'fanout', { durable: false });
      await channel.bindQueue((await channel.assertQueue('', { exclusive: true })).queue, 'undeclared', '');
      await sink.send(message('m'));
    });
  });

  test('names an alarm that blocks publishers', async () => {
    const { settings, gateway } = await brokers.amqp();
    gateway.behave(() => ({ status: 507 }));
    await expectFailure({ ...settings, sinkRetries: '1' }, /blocks publishers \(low on disk\)/);
    expect(gateway.requests).toHaveLength(1);
  });

  test('names a full queue', async () => {
    const { settings } = await brokers.amqp(undefined, { maxLength: 1, overflow: 'reject-publish' });
    await send(settings);
    await expectFailure(settings, /a queue is full/);
  });

  test('refuses a message that is too large, and no other for its sake', async () => {
    const { settings, bodies } = await brokers.amqp();
    const sink = await sinkWith({ ...settings, amqpUrl: servers.rabbit.url });
    const results = await Promise.allSettled(
      [large, ...ids(5).map((id) => message(id))].map((each) => sink.send(each)),
    );
    expect(results).toMatchObject([{ reason: { refused: true } }, ...ids(5).map(() => ({ status: 'fulfilled' }))]);
    expect(new Set((await bodies()).map(({ id }) => id))).toEqual(new Set(ids(5)));
  });

  test('names a wrong password and a wrong virtual host', async () => {
    const { url } = servers.rabbit;
    await expectFailure({ amqpUrl: url.replace('SECRET', 'SECRET2'), amqpExchange: 'a' }, /refused the login/);
    await expectFailure({ amqpUrl: `${url}/other`, amqpExchange: 'a' }, /refused the virtual host/);
  });
});

describe('Kafka', () => {
  test('asks for the acknowledgement of all replicas', async () => {
    const { settings, gateway } = await brokers.kafka();
    await send(settings);
    // The request opens with a null transaction id and `acks`, each -1: four bytes that are not UTF-8.
    expect(gateway.requests[0].body.slice(0, 4)).toBe('\ufffd'.repeat(4));
  });

  test('names a missing topic, and does not create it', async () => {
    const { settings } = await brokers.kafka();
    await expectFailure({ ...settings, kafkaTopic: 'typo' }, /the topic does not exist/);
    expect(await inspect({ ...settings, kafkaTopic: 'typo' })).toEqual([finding('fail', /the topic does not exist/)]);
  });

  test('refuses a message that is too large, and no other of its partition', async () => {
    const { settings, gateway, idsIn, bodies } = await brokers.kafka();
    gateway.behave((request, forward) => (idsIn(request).includes('m0') ? { status: 10 } : forward()));
    const sink = await open(settings);
    const [first] = await Promise.allSettled(ids(20).map((id) => sink.send(message(id))));
    expect(first).toMatchObject({ reason: { refused: true } });
    expect(await bodies()).toHaveLength(19);
  });

  test('tries the next of its brokers', async () => {
    const { settings, bodies } = await brokers.kafka();
    const [dead, alive] = [`127.0.0.1:${await freePort()}`, settings.kafkaBrokers];
    for (const kafkaBrokers of [`${dead},${alive}`, `${alive},${dead}`]) await send({ ...settings, kafkaBrokers });
    await waitFor(async () => (await bodies()).length === 2);
  });

  test('logs in with SASL', async () => {
    const { settings, bodies } = await brokers.kafka(undefined, '\0user\0SECRET');
    const login = { ...settings, kafkaUsername: 'user', kafkaPassword: 'SECRET' };
    await send(login);
    expect(await bodies()).toHaveLength(1);
    await expectFailure({ ...login, kafkaPassword: 'wrong-SECRET' }, /refused the login/);
    await expectFailure({ ...login, kafkaMechanism: 'sha512' }, /check kafkaMechanism/);
  });
});
