// What a soak runs on, and what breaks there.
import { setTimeout as sleep } from 'node:timers/promises';
import { type faultyStore, storeError } from '../harness/store-faults.js';
import { type Minio, type MinioOptions, startMinio, startMinioCluster } from '../services/minio.js';
import { BRIDGE_ADDRESS, type Host } from '../services/network.js';
import type { Postgres } from '../services/postgres.js';
import type { RunningProcess } from '../services/process.js';

/** Each lasts the time that it is given, and then mends what it broke. */
export type Faults = Record<string, (ms: number) => Promise<unknown>>;

/** All that stands beside MinIO. */
interface Parts {
  store: Awaited<ReturnType<typeof faultyStore>>;
  /** Those of the way to the application. */
  route: Faults;
  postgres: Postgres;
  feeder: { kill(): unknown; restart(): unknown };
  job(): RunningProcess | undefined;
}

export interface Fixture {
  nodes: Minio[];
  /** Those to which a load balancer would send the job. */
  nodesUp(): Minio[];
  faults(parts: Parts): Faults;
  stop(): Promise<unknown>;
}

export interface FixturePlan {
  /** Where the nodes can reach the relay. */
  relayAddress: string;
  /** The replicas of `watch`, each on a node of its own. */
  watchers: number;
  start(target: MinioOptions): Promise<Fixture>;
}

const POSTGRES_CRASHES = 'Postgres crashes';
const FEEDER_IS_KILLED = 'the relay or reader is killed';
/** The faults after which the ledger may lack an event that was delivered. */
export const isForgetful = (fault: string) =>
  [POSTGRES_CRASHES, FEEDER_IS_KILLED].includes(fault) || /^the (broker|application)/.test(fault);

export const lasting =
  (begin: () => unknown, end = (): unknown => undefined) =>
  async (ms: number) => {
    await begin();
    await sleep(ms);
    await end();
  };

export const isPoisoned = (text: string | undefined) => /-\d*7\.txt/.test(text ?? '');

function faultsAround(minio: Minio, { store, route, postgres, feeder, job }: Parts) {
  const inStore = (fault) => lasting(() => store.meddle(fault), store.meddle);
  return {
    'the store is slow': inStore(() => sleep(700)),
    'the store hangs': inStore(() => 'hang'),
    'some listings fail': inStore(({ query }) =>
      query?.has('start-after') || query?.has('key-marker') ? storeError(500, 'InternalError') : undefined,
    ),
    'some objects are unreadable': inStore(({ key }) =>
      isPoisoned(key) ? storeError(503, 'SlowDownRead') : undefined,
    ),
    'some objects hang': inStore(({ key }) => (isPoisoned(key) ? 'hang' : undefined)),
    ...route,
    [POSTGRES_CRASHES]: lasting(postgres.kill, postgres.restart),
    'MinIO crashes': lasting(minio.kill, minio.restart),
    [FEEDER_IS_KILLED]: lasting(feeder.kill, feeder.restart),
    'the job is killed': lasting(() => job()?.kill()),
    'the job is told to stop': lasting(() => job()?.signal('SIGTERM')),
    'the job is frozen': (ms: number, frozen = job()) =>
      lasting(
        () => frozen?.signal('SIGSTOP'),
        () => frozen?.signal('SIGCONT'),
      )(ms),
  };
}

/** One MinIO on loopback, where everything breaks. */
export const ONE_NODE: FixturePlan = {
  relayAddress: '127.0.0.1',
  watchers: 0,
  async start(target) {
    const minio = await startMinio(target);
    return { nodes: [minio], nodesUp: () => [minio], faults: (parts) => faultsAround(minio, parts), stop: minio.stop };
  },
};

/** A node on each host, of which one at a time is away. */
export const nodesOn = (hosts: Host[]): FixturePlan => ({
  relayAddress: BRIDGE_ADDRESS,
  watchers: 2,
  async start({ webhook }) {
    const nodes = await startMinioCluster(hosts, webhook);
    let away: Minio | undefined;
    const without = (node: Minio, leave: () => unknown, comeBack: () => unknown) => async (ms: number) => {
      away = node;
      await lasting(leave, comeBack)(ms);
      away = undefined;
    };
    const faults = nodes.flatMap((node, n) => [
      [`node ${n + 1} is killed`, without(node, node.kill, node.restart)],
      [`node ${n + 1} is cut off`, without(node, hosts[n].cutOff, hosts[n].reconnect)],
    ]);
    return {
      nodes,
      nodesUp: () => nodes.filter((node) => node !== away),
      faults: () => Object.fromEntries(faults),
      stop: () => Promise.all([...nodes, ...hosts].map((each) => each.stop())),
    };
  },
});
