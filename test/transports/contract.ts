import { beforeAll, expect, test } from 'vitest';
import { SinkError } from '../../lib/transports/sink.js';
import { createCertificates } from '../services/certificates.js';
import { waitFor } from '../services/wait.js';
import { ids, message, sinkWith } from './destinations.js';

/** What every sink must do. `destinations[kind]` makes a fresh one behind a gateway. */
export function testSinkContract(kind: string, destinations) {
  let certificates;
  beforeAll(async () => {
    certificates = await createCertificates();
  });

  async function open(settings = {}, tls = undefined) {
    const destination = await destinations[kind](tls);
    const sink = await sinkWith({ ...destination.settings, ...settings });
    return {
      ...destination,
      sink,
      sendAll: (all: string[], key?: string) => Promise.all(all.map((id) => sink.send(message(id, key)))),
      arrived: async () => (await destination.bodies()).map(({ id }) => id),
      attempts: (id: string) =>
        destination.gateway.requests.flatMap(destination.idsIn).filter((it) => it === id).length,
    };
  }

  test('opens without a request, and delivers each message once, whatever its key and text', async () => {
    const { sink, gateway, bodies } = await open();
    expect(gateway.requests).toEqual([]);
    const keys = ['a b', 'a&b<c>', 'Привет', '😀', '\uffff\ufffe', 'line\nbreak', 'k'.repeat(1024), ...ids(25)];
    await Promise.all(keys.map((key) => sink.send(message(key))));
    expect((await bodies()).map(({ id }) => id).sort()).toEqual(keys.sort());
  });

  test('retries only what failed', async () => {
    const { gateway, failing, sendAll, arrived, attempts, failTogether = Object.is } = await open();
    gateway.behave(failing((id) => ['m2', 'm5'].includes(id) && attempts(id) === 1));
    await sendAll(ids(8));
    expect(ids(8).map(attempts)).toEqual(
      ids(8).map((id) => (failTogether(id, 'm2') || failTogether(id, 'm5') ? 2 : 1)),
    );
    expect((await arrived()).sort()).toEqual(ids(8));
  });

  test("keeps a key's order when part of a batch fails", async () => {
    const { gateway, failing, sendAll, arrived, attempts } = await open();
    gateway.behave(failing((id) => id === 'a1' && attempts(id) === 1));
    await Promise.all([sendAll(['a1', 'a2', 'a3'], 'a'), sendAll(['b1', 'b2'], 'b')]);
    expect((await arrived()).filter((id) => id[0] === 'a')).toEqual(['a1', 'a2', 'a3']);
  });

  test("fails a key's later messages with the one that finally fails, and no other key's", async () => {
    const { sink, gateway, failing, arrived, attempts } = await open({ sinkRetries: '1' });
    gateway.behave(failing((id) => id === 'a1'));
    const results = await Promise.allSettled(['a1', 'a2', 'b1'].map((id) => sink.send(message(id, id[0]))));
    expect(results).toMatchObject([
      { reason: { refused: false, message: expect.stringContaining(`cannot send to ${sink.destination}: `) } },
      { reason: { refused: false, message: expect.stringContaining('an earlier message of the same key') } },
      { status: 'fulfilled' },
    ]);
    expect([attempts('a1'), attempts('a2')]).toEqual([2, 0]);
    expect(await arrived()).toEqual(['b1']);
  });

  test('waits out throttling', async () => {
    const { gateway, throttled, sendAll, arrived } = await open();
    gateway.behave((_request, forward) => (gateway.requests.length === 1 ? throttled : forward()));
    await sendAll(ids(3));
    expect((await arrived()).sort()).toEqual(ids(3));
  });

  test.each(['hang', 'stall'] as const)('times out on a %s', async (fault) => {
    const { sink, gateway } = await open({ sinkTimeout: '100ms', sinkRetries: '0' });
    gateway.behave(() => fault);
    await expect(sink.send(message('m'))).rejects.toMatchObject({
      refused: false,
      message: expect.stringMatching(/timed out .* 100ms.*sinkTimeout/),
    });
  });

  test('sends other keys while a request hangs, and rejects it on close', async () => {
    const { sink, gateway, idsIn, sendAll, arrived } = await open({ sinkTimeout: '1h' });
    gateway.behave((request, forward) => (idsIn(request).includes('stuck') ? 'hang' : forward()));
    const stuck = sink.send(message('stuck'));
    await waitFor(() => gateway.requests.length > 0);
    await sendAll(ids(30));
    expect(await arrived()).toHaveLength(30);
    sink.close();
    await expect(stuck).rejects.toThrow(SinkError);
    await expect(sink.send(message('late'))).rejects.toThrow(/closed/);
  });

  test('reports an outage, and goes on after a restart', async () => {
    const { sink, gateway, sendAll, arrived } = await open({ sinkRetries: '1' });
    await sendAll(['before']);
    await gateway.stop();
    await expect(sink.send(message('lost'))).rejects.toThrow(/the connection was (refused|cut); check \w+/);
    await gateway.listen();
    await sendAll(['after']);
    expect(await arrived()).toEqual(['before', 'after']);
  });

  test('retries a request that a restart cut off', async () => {
    const { gateway, sendAll, arrived } = await open({ sinkRetries: '10' });
    gateway.behave(() => 'hang');
    const sending = sendAll(['m']);
    await waitFor(() => gateway.requests.length > 0);
    await gateway.stop();
    gateway.behave();
    await gateway.listen();
    await sending;
    expect(await arrived()).toEqual(['m']);
  });

  test('trusts a private CA only when told to', async () => {
    const { sink, settings, arrived } = await open({}, certificates);
    await expect(sink.send(message('m'))).rejects.toThrow(/certificate is not trusted.*set sinkCaFile/);
    await (await sinkWith({ ...settings, sinkCaFile: certificates.caFile })).send(message('m'));
    expect(await arrived()).toEqual(['m']);
  });

  test('is inspected without a send, and without a rejection when it is down', async () => {
    const { sink, gateway, arrived } = await open();
    expect((await sink.inspect())[0].result).toBe(kind === 'webhook' ? 'unverified' : 'pass');
    expect(await arrived()).toEqual([]);
    await gateway.stop();
    expect((await sink.inspect())[0].result).toBe(kind === 'webhook' ? 'unverified' : 'fail');
  });
}
