import { openDatabase } from '../ledger/database.js';
import { type Address, isLoopback, serve } from '../support/http-server.js';
import { log } from '../support/log.js';
import { pause } from '../support/rate.js';
import { type Monitor, monitorRoutes } from './routes.js';

const DATABASE_TIMEOUTS = { connectTimeoutMs: 3000, queryTimeoutMs: 10_000 };

/** Serves until the signal aborts. It starts without Postgres too, since that outage is what it must then show. */
export async function runMonitor(source: Omit<Monitor, 'db'>, address: Address, signal: AbortSignal): Promise<void> {
  const db = await openDatabase(source.config, DATABASE_TIMEOUTS);
  if (!source.config.monitorToken && !isLoopback(address)) {
    log.warn(`anyone who can reach ${address.host} can read object keys here: set RECONCILER_MONITOR_TOKEN`);
  }
  try {
    await serve(monitorRoutes({ ...source, db }), { address, signal });
  } finally {
    await Promise.race([db.destroy(), pause(1000)]);
  }
}
