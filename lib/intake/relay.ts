import { createSecureContext } from 'node:tls';
import { allPipelines } from '../config/load.js';
import type { Config, Pipeline } from '../config/settings.js';
import { DatabaseFailure } from '../ledger/connection.js';
import { openDatabase } from '../ledger/database.js';
import { hasSink, openSink } from '../sinks/open.js';
import type { Sink } from '../sinks/sink.js';
import { describeError, UsageError } from '../support/errors.js';
import { type Address, isLoopback, type ServeOptions, serve } from '../support/http-server.js';
import { pause } from '../support/rate.js';
import { readTextFile } from '../support/text-file.js';
import { Refusals } from './refusals.js';
import { RelayLedger } from './relay-ledger.js';
import { relayMetrics } from './relay-metrics.js';
import { relayRoutes } from './relay-routes.js';

const DATABASE_TIMEOUTS = { connectTimeoutMs: 3000, queryTimeoutMs: 10_000 };

async function readTls({ relayCertFile, relayKeyFile }: Config): Promise<ServeOptions['tls']> {
  if (!relayCertFile && !relayKeyFile) return undefined;
  if (!relayCertFile || !relayKeyFile)
    throw new UsageError('only one of relayCertFile and relayKeyFile is set: set both, or neither');
  const tls = { cert: await readTextFile(relayCertFile), key: await readTextFile(relayKeyFile) };
  try {
    createSecureContext(tls);
  } catch (error) {
    throw new UsageError(
      `relayCertFile and relayKeyFile must be a PEM certificate and its key (${describeError(error)})`,
    );
  }
  return tls;
}

/** A pipeline that only observes needs no sink: its relay then takes `POST /deliveries` alone. */
function needsSink(pipeline: Pipeline): boolean {
  return pipeline.mode === 'repair' || hasSink(pipeline);
}

/** Serves MinIO's webhook until the signal aborts. */
export async function runRelay(config: Config, address: Address, signal: AbortSignal): Promise<void> {
  const pipelines = allPipelines(config);
  if (!config.relayToken && !isLoopback(address)) {
    throw new UsageError(
      `the relay will not listen on ${address.host} without a token: set RELAY_TOKEN, or listen on 127.0.0.1`,
    );
  }
  const tls = await readTls(config);
  const sinks = new Map<Pipeline, Sink>();
  for (const pipeline of pipelines.filter(needsSink)) sinks.set(pipeline, await openSink(pipeline));
  const ledger = new RelayLedger(await openDatabase(config, DATABASE_TIMEOUTS), config);
  try {
    // An outage of Postgres must not stop forwarding, but a wrong schema or bucket will not pass by itself.
    await ledger.register().catch((error) => {
      if (!(error instanceof DatabaseFailure)) throw error;
    });
    await serve(relayRoutes({ config, sinks, ledger, metrics: relayMetrics(pipelines), refusals: new Refusals() }), {
      address,
      tls,
      signal,
    });
  } finally {
    for (const sink of sinks.values()) sink.close();
    await Promise.race([ledger.db.destroy(), pause(1000)]);
  }
}
