// What went wrong, as a code and its parameters. Problems are stored, compared and grouped in this form.
// `problem-text.ts` puts them into words.

/** Who counted the findings that set a hold: one run, or `watch` within a span of time. */
export type Counter = { runId: number } | { watchSpanMs: number };

/** Why gaps wait for an operator's `resume`. */
export type Hold =
  | { code: 'too_many_gaps'; counter: Counter; limit: number }
  | { code: 'too_many_removals'; counter: Counter; limit: number }
  | { code: 'second_deployment'; deploymentId: string }
  | { code: 'foreign_events' }
  | { code: 'predecessor_unfed'; predecessor: string }
  | { code: 'no_rule' };

/** Why gaps that are due are not sent. */
type Brake =
  | { code: 'held'; pipeline: string; onlyRemovals: boolean; because: Problem }
  | { code: 'held_unfed'; pipeline: string }
  | { code: 'returns_hidden' }
  | { code: 'paused'; pipeline: string; pause: string }
  | { code: 'observing' }
  | { code: 'job_observing' }
  | { code: 'undecided'; pipeline: string }
  | { code: 'too_many_unconfirmed'; limit: number };

export interface AttemptedRequest {
  endpoint: string;
  bucket: string;
  /** The permission that the request needs. */
  action: string;
  /** The object's key, if the request was about one object. */
  key?: string | undefined;
}

/** `reason` is the cause as the other side's client gave it. */
type ServiceProblem =
  | ({ code: 'store_refused'; status: number; s3Code: string } & AttemptedRequest)
  | { code: 'store_unreachable'; endpoint: string; key?: string | undefined; reason: string; isCertificate: boolean }
  | { code: 'sink_failed'; destination: string; reason: string }
  | { code: 'table_failed'; reason: string }
  | { code: 'no_schema' }
  | { code: 'schema_outdated'; migrations: string[] }
  | { code: 'feed_without_reader'; source: string; flag: string }
  | { code: 'feed_unreadable'; source: string; reason: string }
  | { code: 'feed_behind'; source: string }
  | { code: 'feed_never_read'; source: string }
  | { code: 'feed_interrupted'; source: string; because: Problem };

/** What a turn or a backfill left undone. */
type Shortfall =
  | { code: 'nothing_checked'; because: Problem }
  | { code: 'query_mismatch'; example: string }
  | { code: 'gaps_unsent'; amount: number; because: Problem }
  | { code: 'events_unsent'; amount: number; because: Problem }
  | { code: 'gaps_undecided'; amount: number };

/** `error` is any failure that has no parameters: nothing is decided by its text, which is shown as it is. */
export type Problem = Hold | Brake | ServiceProblem | Shortfall | { code: 'error'; text: string };

/** The parameters that may differ between pipelines which have one cause. `text` is the copy that is stored for SQL. */
const PARTICULARS = [
  'pipeline',
  'predecessor',
  'bucket',
  'key',
  'destination',
  'source',
  'runId',
  'amount',
  'example',
  'text',
];

/** Is equal for problems that have one cause, whatever pipeline or object they concern. */
export function causeIdOf(problem: Problem): string {
  return JSON.stringify(problem, function (this: Problem, name, value) {
    return this.code !== 'error' && PARTICULARS.includes(name) ? undefined : value;
  });
}
