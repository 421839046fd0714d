import { formatDuration } from './duration.js';
import type { Counter, Problem } from './problem.js';
import { commandLine, count, type FormatCommand } from './text.js';

const nameOf = (counter: Counter) =>
  'runId' in counter ? `run ${counter.runId}` : `watch, within ${formatDuration(counter.watchSpanMs)},`;

const forKey = (key: string | undefined) => (key === undefined ? '' : ` for ${JSON.stringify(key)}`);

function remedyFor({ s3Code, status, bucket, action }: Problem & { code: 'store_refused' }): string {
  switch (s3Code) {
    case 'NoSuchBucket':
      return `bucket ${bucket} does not exist there; check S3_BUCKET`;
    case 'InvalidAccessKeyId':
      return 'it does not know the access key; check S3_ACCESS_KEY, and give a temporary key its S3_SESSION_TOKEN';
    case 'InvalidToken':
    case 'InvalidTokenId':
    case 'ExpiredToken':
      return 'the access key is a temporary one, whose token is missing, wrong or expired; check S3_SESSION_TOKEN';
    case 'SignatureDoesNotMatch':
      return 'the secret key is wrong, or a proxy changes the request; check S3_SECRET_KEY, and that any proxy passes the Host header on unchanged';
    case 'AuthorizationHeaderMalformed':
    case 'PermanentRedirect':
      return `bucket ${bucket} is in another region; check S3_REGION and S3_ENDPOINT`;
  }
  if (status === 403) return `allow the access key ${action} on bucket ${bucket}`;
  if (status >= 500 || status === 429) return "check the store's health and load";
  return "check that S3_ENDPOINT is the store's S3 API, with the right scheme and port";
}

/** One line that says what was found, and what to do. `formatCommand` adds the reader's own flags to each command in it. */
export function describeProblem(problem: Problem, formatCommand: FormatCommand = commandLine): string {
  const command = (...args: string[]) => `"${formatCommand(args)}"`;
  const describe = (cause: Problem) => describeProblem(cause, formatCommand);
  switch (problem.code) {
    case 'error':
      return problem.text;

    case 'too_many_gaps':
      return `${nameOf(problem.counter)} found more than ${problem.limit} gaps (holdAbove)`;
    case 'too_many_removals':
      return `${nameOf(problem.counter)} inferred more than ${problem.limit} removals (maxRemovals)`;
    case 'second_deployment':
      return `its feed has events of this bucket's name from a second MinIO deployment, ${problem.deploymentId}, whose objects may only be elsewhere`;
    case 'foreign_events':
      return "no event of its feed matches an object that the store lists, so they may be another store's";
    case 'predecessor_unfed':
      return `gaps were found before the ledger of ${problem.predecessor} had any event`;
    case 'no_rule':
      return 'the bucket has no notification rule for this pipeline';

    case 'held': {
      const subject = problem.onlyRemovals ? 'inferred removals are' : 'the pipeline is';
      const resume = command('resume', '--pipeline', problem.pipeline);
      return `${subject} held because ${describe(problem.because)}: look at ${command('gaps', '--pipeline', problem.pipeline)}, then run ${resume}`;
    }
    case 'held_unfed':
      return `the pipeline is held because gaps were found before the ledger had any event: run ${command('status', '--pipeline', problem.pipeline)}`;
    case 'returns_hidden':
      return "the feed's own queue would hide that no queue of the application takes a re-emit: set amqpManagementUrl here too";
    case 'paused':
      return `the pipeline is paused (${problem.pause}): run ${command('resume', '--pipeline', problem.pipeline)} to send`;
    case 'observing':
      return 'mode is observe: set it to repair to send';
    case 'job_observing':
      return "the scheduled job's mode is observe: to send all the same, add --set mode=repair";
    case 'undecided':
      return `a setting has to say what becomes of them: run ${command('status', '--pipeline', problem.pipeline)}`;
    case 'too_many_unconfirmed':
      return `${problem.limit} re-emits wait for the consumer's record (maxUnconfirmed): check the consumer`;

    case 'store_refused': {
      const answer = `${problem.status} ${problem.s3Code}`.trim();
      return `the store at ${problem.endpoint} answered ${problem.action}${forKey(problem.key)} with ${answer}: ${remedyFor(problem)}`;
    }
    case 'store_unreachable': {
      const remedy = problem.isCertificate
        ? 'if it uses a private CA, set RECONCILER_STORE_CA_FILE'
        : 'check S3_ENDPOINT, and that the store is up';
      return `cannot reach the store at ${problem.endpoint}${forKey(problem.key)} (${problem.reason}): ${remedy}`;
    }
    case 'sink_failed':
      return `cannot send to ${problem.destination}: ${problem.reason}`;
    case 'table_failed':
      return problem.reason;
    case 'no_schema':
      return `the database has no reconciler schema: check DATABASE_URL, or run ${command('migrate')}`;
    case 'schema_outdated':
      return `the database lacks ${problem.migrations.join(', ')}: run ${command('migrate')}`;
    case 'feed_without_reader':
      return `nothing reads ${problem.source}, or its reader cannot reach Postgres: start "record ${problem.flag}"`;
    case 'feed_unreadable':
      return `${problem.source} cannot be read: ${problem.reason}`;
    case 'feed_behind':
      return `the backlog of ${problem.source} is still being read`;
    case 'feed_never_read':
      return `no turn has read ${problem.source} yet: run "reconcile", with --set mode=observe to send nothing`;
    case 'feed_interrupted':
      return `${problem.source} was still being read when the work ${describe(problem.because)}`;

    case 'nothing_checked':
      return `nothing new is checked, because ${describe(problem.because)}`;
    case 'query_mismatch':
      return `nothing is checked or sent, because ${problem.example}`;
    case 'gaps_unsent':
      return `${count(problem.amount, 'gap')} could not be sent: ${describe(problem.because)}`;
    case 'events_unsent':
      return `${count(problem.amount, 'event')} that the relay has stored could not be sent: ${describe(problem.because)}`;
    case 'gaps_undecided':
      return `${count(problem.amount, 'gap')} must wait for a setting, which ${command('status')} names`;
  }
}
