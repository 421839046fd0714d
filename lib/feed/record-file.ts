import type { Configured } from '../config/pipeline.js';
import type { Database } from '../db/database.js';
import { noteImport, recordByName } from '../db/ledger.js';
import { readDocuments } from '../support/json-documents.js';
import { readTextChunks } from '../support/text-file.js';
import { byPipeline, type Routed, routeDeliveries } from './route.js';

const BATCH = 2000;

interface Recorded {
  /** First deliveries. */
  recorded: number;
  duplicates: number;
  /** Events that neither create nor remove, such as tagging. */
  ignored: number;
  /** Events whose bucket and key match no pipeline. */
  unmatched: number;
  unreadable: number;
}

/** Records a copy of delivered events, and counts the first deliveries. */
export async function recordRouted(db: Database, routed: readonly Routed[]): Promise<number> {
  let firsts = 0;
  for (const [pipeline, events] of byPipeline(routed)) {
    firsts += await recordByName(db, pipeline, 'import', events);
    const oldest = events.reduce(
      (time, each) => (each.fromListing ? time : Math.min(time, each.eventTime || time)),
      Infinity,
    );
    if (oldest < Infinity) await noteImport(db, pipeline.name, oldest);
  }
  return firsts;
}

/** Puts a file's events in the ledger, in flat memory. Running it again is harmless. */
export async function recordFile(
  db: Database,
  pipelines: readonly Configured[],
  path: string,
  report: (line: number, problem: string, hasReadJson: boolean) => void,
): Promise<Recorded> {
  const totals: Recorded = { recorded: 0, duplicates: 0, ignored: 0, unmatched: 0, unreadable: 0 };
  const waiting: Routed[] = [];
  const failure = new AbortController();
  let hasReadJson = false;
  let writing: Promise<void> | undefined;

  /** Writes all waiting events, so that a single event from a pipe is not delayed. Parsing goes on during the write. */
  function write(): void {
    if (writing || waiting.length === 0 || failure.signal.aborted) return;
    const batch = waiting.splice(0);
    writing = recordRouted(db, batch)
      .then((firsts) => {
        totals.recorded += firsts;
        totals.duplicates += batch.length - firsts;
      })
      .catch((error) => failure.abort(error))
      .then(() => {
        writing = undefined;
        write();
      });
  }

  async function writeUntilFewerThan(events: number): Promise<void> {
    write();
    while (writing && waiting.length >= events) await writing;
    failure.signal.throwIfAborted();
  }

  function take(message: unknown): string[] {
    const { routed, unmatched, problems } = routeDeliveries(message, pipelines, 'one');
    for (const each of routed) {
      if (each.event.kind === null) totals.ignored++;
      else waiting.push(each);
    }
    totals.unmatched += unmatched.length;
    return problems;
  }

  try {
    for await (const documents of readDocuments(readTextChunks(path, failure.signal))) {
      for (const document of documents) {
        hasReadJson ||= 'value' in document && typeof document.value === 'object';
        for (const message of 'value' in document ? [document.value].flat() : [undefined]) {
          for (const problem of 'problem' in document ? [document.problem] : take(message)) {
            totals.unreadable++;
            report(document.line, problem, hasReadJson);
          }
          if (waiting.length >= BATCH) await writeUntilFewerThan(BATCH);
        }
      }
      write();
    }
  } finally {
    await writeUntilFewerThan(0);
  }
  return totals;
}
