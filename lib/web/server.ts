import { type Database, openDatabase, SERVER_TIMEOUTS } from '../db/database.js';
import { UsageError } from '../support/errors.js';
import {
  type Address,
  type Answer,
  type Handler,
  isLoopback,
  isOneOf,
  serve,
  tokenIn,
} from '../support/http-server.js';
import { pause } from '../support/timing.js';
import { metricsRoute } from './metrics.js';
import { explainPage } from './page/explain-page.js';
import { gapsPage } from './page/gap-list.js';
import { overviewPage } from './page/overview.js';
import { answerWithPage, type MonitorOptions } from './page/page-context.js';
import { reportPage } from './page/report-page.js';

function isAuthorized(authorization: string | undefined, tokens: string[] | undefined): boolean {
  return !tokens || isOneOf(tokenIn(authorization ?? '') ?? '', tokens);
}

const ASK_FOR_TOKEN: Answer = {
  status: 401,
  body: 'wrong or missing token: send monitorToken as a bearer token, or as the password with any user name\n',
  headers: { 'www-authenticate': 'Basic realm="bucket-reconciler", charset="UTF-8"' },
};

interface Monitor extends MonitorOptions {
  db: Database;
}

function monitorRoutes(monitor: Monitor): Handler {
  const scrape = metricsRoute(monitor);
  return async ({ method, headers }, url) => {
    if (method !== 'GET' && method !== 'HEAD')
      return { status: 405, body: 'the monitor is read-only: use GET\n', headers: { allow: 'GET, HEAD' } };
    // Liveness needs no token, since probes send none. It ignores Postgres, since a restart would not fix an outage.
    if (url.pathname === '/healthz') return { status: 200, body: 'ok\n' };
    if (!isAuthorized(headers.authorization, monitor.config.monitorToken)) return ASK_FOR_TOKEN;
    switch (url.pathname) {
      case '/':
        return answerWithPage(monitor.db, monitor, url.searchParams, overviewPage);
      case '/gaps':
        return answerWithPage(monitor.db, monitor, url.searchParams, gapsPage);
      case '/explain':
        return answerWithPage(monitor.db, monitor, url.searchParams, explainPage);
      case '/report':
        return answerWithPage(monitor.db, monitor, url.searchParams, reportPage);
      case '/metrics':
        return scrape();
      default:
        return { status: 404, body: 'the routes are /, /gaps, /explain, /report, /metrics and /healthz\n' };
    }
  };
}

/** Serves until the signal aborts. It starts even if Postgres is down, so that it can report that outage. */
export async function runMonitor(source: Omit<Monitor, 'db'>, address: Address, signal: AbortSignal): Promise<void> {
  if (!source.config.monitorToken && !isLoopback(address)) {
    throw new UsageError(
      `the monitor will not listen on ${address.host} without a token: set RECONCILER_MONITOR_TOKEN, or listen on 127.0.0.1`,
    );
  }
  const db = await openDatabase(source.config, SERVER_TIMEOUTS);
  try {
    await serve(monitorRoutes({ ...source, db }), { address, signal });
  } finally {
    await Promise.race([db.destroy(), pause(1000)]);
  }
}
