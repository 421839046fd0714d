import type { IncomingMessage } from 'node:http';
import { allPipelines } from '../../config/load.js';
import { isPattern, pipelineNamed } from '../../config/patterns.js';
import { type Config, labelsOf, type Pipeline } from '../../config/pipeline.js';
import { DatabaseFailure, openDatabase, SERVER_TIMEOUTS } from '../../db/database.js';
import { recordByName } from '../../db/ledger.js';
import { recallRawKeys, saveOrigin } from '../../db/origins.js';
import { registeredMembers } from '../../db/patterns.js';
import type { SetAside } from '../../db/quarantined.js';
import { pipelinesWithUnsent } from '../../db/unsent-events.js';
import { withHeartbeat } from '../../pipelines/heartbeat.js';
import { controllerUnder } from '../../support/concurrency.js';
import { UsageError } from '../../support/errors.js';
import {
  type Address,
  type Answer,
  type Handler,
  isLoopback,
  isOneOf,
  metricsAnswer,
  readBody,
  serve,
  tokenIn,
} from '../../support/http-server.js';
import { log } from '../../support/log.js';
import { pause } from '../../support/timing.js';
import { trySink } from '../../transports/destinations.js';
import { type Routing, reasonToQuarantine, routeDeliveries, routeMessage } from '../route.js';
import { openCertificate } from './certificate.js';
import { Forwarder } from './forwarder.js';
import { RelayLedger } from './relay-ledger.js';
import { type RelayMetrics, relayMetrics } from './relay-metrics.js';

const MAX_BODY_BYTES = 2 ** 20;

interface Relay {
  config: Config;
  /** A one-element list for each pipeline, by name. The lists are cached, since routing indexes each list once. */
  named: Map<string, Pipeline[]>;
  forwarder: Forwarder;
  ledger: RelayLedger;
  metrics: RelayMetrics;
}

const refuse = (status: number, error: string, headers?: Answer['headers']): Answer => ({
  status,
  body: { error },
  headers,
});

/** The body of an answer. `quarantined` says why the message must be set aside, if it must. */
type Outcome = Record<string, unknown> & { quarantined: string | undefined };

async function recordAll({ ledger }: Relay, routing: Routing): Promise<Outcome> {
  const records = [];
  for (const { pipeline, event } of routing.routed) {
    const first =
      event.kind === null || (await ledger.use((db) => recordByName(db, pipeline, 'consumer', [event]))) > 0;
    records.push({ key: event.key, first });
  }
  const quarantined = reasonToQuarantine(routing);
  // A consumer may skip the message only when all of it is known to be a duplicate.
  const first = quarantined !== undefined || records.length === 0 || records.some((record) => record.first);
  return { first, records, quarantined };
}

function isAuthorized({ headers }: IncomingMessage, tokens: string[] | undefined): boolean {
  const given = headers.authorization ?? '';
  // MinIO sends a token of two words as it is.
  return !tokens || isOneOf(tokenIn(given) ?? given, tokens) || (given.includes(' ') && isOneOf(given, tokens));
}

function onlyNamed({ config, named }: Relay, name: string): Pipeline[] | undefined {
  const found = named.has(name) ? undefined : pipelineNamed(config.pipelines, name);
  if (found) named.set(name, [found]);
  return named.get(name);
}

async function takeMessage(
  relay: Relay,
  request: IncomingMessage,
  url: URL,
  purpose: SetAside['purpose'],
): Promise<Answer> {
  // Some MinIO releases probe a target with HEAD.
  if (request.method === 'HEAD') return { status: 200, body: '' };
  if (request.method !== 'POST') return refuse(405, 'use POST', { allow: 'POST' });
  if (!isAuthorized(request, relay.config.relayToken))
    return refuse(401, 'wrong or missing bearer token', { 'www-authenticate': 'Bearer' });
  const named = url.searchParams.get('pipeline') ?? undefined;
  const pipelines = named === undefined ? relay.config.pipelines : onlyNamed(relay, named);
  if (!pipelines) return refuse(404, `no pipeline is named ${named}`);
  const body = await readBody(request, MAX_BODY_BYTES);
  if (!body) return refuse(413, 'the body is over the limit of 1 MiB');

  const routing =
    purpose === 'forward'
      ? routeMessage(body.toString(), pipelines, 'all')
      : routeDeliveries(body.toString(), pipelines, 'one');
  const outcome = await (purpose === 'forward'
    ? relay.forwarder.forward(routing, body, pipelines)
    : recordAll(relay, routing));
  const { quarantined: reason } = outcome;
  if (reason === undefined) return { status: 200, body: outcome };
  // An error makes MinIO retry the message and block all later events. Only a pipeline's event is worth that.
  if (!(await relay.forwarder.quarantine({ purpose, pipeline: named, reason, body }))) {
    if (purpose === 'forward' && (routing.routed.length > 0 || routing.ambiguous))
      return refuse(503, `${reason}, and Postgres cannot keep the message`);
    log.error({ reason, body: body.toString() }, 'could not store a quarantined message; this line is its only copy');
  }
  return { status: 202, body: outcome };
}

const UPKEEP_EVERY_MS = 2000;

/** Admits registered members, so that those with no event yet have metrics too, shares what events have shown, and resends stored ones. */
async function runUpkeep({ config, ledger, forwarder }: Relay, signal: AbortSignal): Promise<void> {
  for (; !signal.aborted; await pause(UPKEEP_EVERY_MS, signal)) {
    const upkeep = ledger.use(async (db) => {
      for (const { pipeline } of await registeredMembers(db, config.pipelines)) await forwarder.admit(pipeline);
      for (const pipeline of forwarder.pipelines) await saveOrigin(db, pipeline);
      await recallRawKeys(db, config.pipelines);
      const names = await pipelinesWithUnsent(db);
      if (!signal.aborted) forwarder.resend(names, signal);
    });
    // A Postgres failure is ignored here, because the ledger's own writes report it.
    await upkeep.catch(() => {});
  }
}

function relayRoutes(relay: Relay): Handler {
  const { registry } = relay.metrics;
  return async (request, url) => {
    switch (url.pathname) {
      case '/events':
        return takeMessage(relay, request, url, 'forward');
      case '/deliveries':
        return takeMessage(relay, request, url, 'record');
      // The health check ignores Postgres and the sink, since restarting the relay would fix neither.
      case '/healthz':
        return { status: 200, body: 'ok\n' };
      case '/metrics':
        return metricsAnswer(registry);
      default:
        return refuse(404, 'the routes are /events, /deliveries, /healthz and /metrics');
    }
  };
}

const UNRECORDED_SHOWN_MS = 600_000;

/** Serves MinIO's webhook until the signal aborts. */
export async function runRelay(config: Config, address: Address, signal: AbortSignal): Promise<void> {
  const pipelines = allPipelines(config);
  if (!config.relayToken && !isLoopback(address)) {
    throw new UsageError(
      `the relay will not listen on ${address.host} without a token: set RELAY_TOKEN, or listen on 127.0.0.1`,
    );
  }
  const certificate = await openCertificate(config);
  const metrics = relayMetrics((pipeline) => ledger.keptOf(pipeline));
  const lostAt = new Map<Pipeline, number>();
  function onLost(pipeline: Pipeline): void {
    metrics.unrecorded.inc(labelsOf(pipeline));
    lostAt.set(pipeline, performance.now());
  }
  function troubleOf(pipeline: Pipeline): string | undefined {
    const hasLost = performance.now() - (lostAt.get(pipeline) ?? -Infinity) < UNRECORDED_SHOWN_MS;
    return (
      forwarder.troubleOf(pipeline) ??
      (hasLost ? 'has forwarded events that it could not record, so they will be sent again' : undefined)
    );
  }
  const ledger: RelayLedger = new RelayLedger(await openDatabase(config, SERVER_TIMEOUTS), config, onLost);
  const forwarder = new Forwarder(ledger, metrics);
  const end = controllerUnder(signal);
  try {
    for (const pipeline of pipelines) await (isPattern(pipeline) ? trySink(pipeline) : forwarder.admit(pipeline));
    // An outage of Postgres must not stop forwarding, but a wrong schema or bucket will not pass by itself.
    await ledger.register().catch((error) => {
      if (!(error instanceof DatabaseFailure)) throw error;
    });
    const relay = { config, named: new Map(), forwarder, ledger, metrics };
    void runUpkeep(relay, end.signal);
    await withHeartbeat(
      {
        role: 'relay',
        serving: () => forwarder.pipelines.map((entry) => ({ entry, problem: troubleOf(entry) })),
        attempt: (beat) => ledger.use(beat).catch(() => {}),
      },
      () => serve(relayRoutes(relay), { address, certificate, signal }),
    );
  } finally {
    end.abort();
    end.detach();
    await forwarder.close();
    await ledger.close();
  }
}
