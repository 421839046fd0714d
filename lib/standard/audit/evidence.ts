import type { Pipeline } from '../../config/pipeline.js';
import {
  type CheckKind,
  type CheckResult,
  DRILL_DUE_MS,
  type DrillDetail,
  latestCheckResults,
} from '../../db/check-results.js';
import type { Database } from '../../db/database.js';

import { formatDuration } from '../../support/duration.js';
import { formatTime, printable } from '../../support/text.js';
import { type Assessment, contractInputs } from '../capacity/assess.js';
import { type Rehearsal, scenarioRows, synchronousRows } from '../capacity/rehearsal/rehearse.js';
import { type Contract, type Finding, findingRows, overall, type Result, resultLabel } from '../contract.js';
import { perSecond, planRows } from '../queue-plan.js';

const DAY_MS = 86_400_000;
/** Traffic grows, so an old calculation is no evidence. A rehearsal holds for as long as the release is pinned. */
const CAPACITY_STALE_AFTER_MS = 90 * DAY_MS;

/** The stored results, judged against today's contract. `detail` is set only if the result matches this contract. */
interface Evidence {
  capacity: Finding & { detail?: Assessment };
  rehearsal: Finding & { detail?: Rehearsal };
  drills: Finding[];
}

interface Requirement<Detail> {
  property: string;
  command: string;
  /** If results are stored but none matches the contract, this describes what they were made for. */
  otherwise?: string;
  staleAfterMs?: number;
  describe(detail: Detail): string;
  /** Why a result that passed still proves too little. */
  doubt?(detail: Detail): string | false | undefined;
}

function judge<Detail>(
  latest: CheckResult<Detail> | undefined,
  requirement: Requirement<Detail>,
): Finding & { detail?: Detail } {
  const { property, command, otherwise, staleAfterMs = Number.POSITIVE_INFINITY } = requirement;
  if (!latest) {
    const why = otherwise ? `stale: the stored result is for ${otherwise}` : 'missing: no result is stored';
    return { property, result: 'unverified', evidence: `${why}; run ${command}` };
  }
  const { detail } = latest;
  const when = `on ${formatTime(latest.checkedAt)} UTC: ${requirement.describe(detail)}`;
  if (!latest.passed) return { property, result: 'fail', evidence: `failed ${when}`, detail };
  const doubt =
    latest.ageMs > staleAfterMs ? `stale: older than ${formatDuration(staleAfterMs)}` : requirement.doubt?.(detail);
  if (doubt) return { property, result: 'unverified', evidence: `${doubt}; run ${command}. It passed ${when}`, detail };
  return { property, result: 'pass', evidence: `passed ${when}`, detail };
}

function describeDrill({ detectionMs, repairMs, maxIntervalMs, failure }: DrillDetail): string {
  const parts = [
    failure,
    typeof detectionMs === 'number' &&
      `the lost event was found in ${formatDuration(detectionMs)}, against a limit of ${formatDuration(maxIntervalMs)}`,
    typeof repairMs === 'number' && `repaired in ${formatDuration(repairMs)}`,
  ];
  return parts.filter(Boolean).join('; ');
}

function withoutDatabase(property: string): Finding {
  return { property, result: 'unverified', evidence: 'missing: results are kept in the database; set DATABASE_URL' };
}

export async function readEvidence(
  db: Database | undefined,
  contract: Contract,
  pipelines: Pipeline[],
): Promise<Evidence> {
  if (!db) {
    return {
      capacity: withoutDatabase('capacity'),
      rehearsal: withoutDatabase('rehearsal'),
      drills: [withoutDatabase('drill')],
    };
  }
  const latest = async <Detail>(kind: CheckKind, matching?: object) =>
    (await latestCheckResults<Detail>(db, kind, matching)).find(
      ({ pipeline }) => pipeline === null || pipelines.some(({ name }) => name === pipeline),
    );
  // Null matches no stored result, so a contract that omits the queue limit or the release gets no evidence for it.
  const inputs = { queueLimit: null, ...contractInputs(contract) };
  const release = contract.stated.release ?? null;

  const capacity = judge(await latest<Assessment>('capacity', { inputs }), {
    property: 'capacity',
    command: 'capacity --contract',
    otherwise: (await latest('capacity')) && "other numbers than the contract's",
    staleAfterMs: CAPACITY_STALE_AFTER_MS,
    describe: ({ problems, inputs: { maxOutage, peakRate } }) =>
      problems.join('; ') || `the queue bridges ${formatDuration(maxOutage)} at ${perSecond(peakRate)}`,
    doubt: (detail) => detail.inputs.storage === undefined && 'incomplete: no storage was given',
  });
  const peak = capacity.detail?.inputs.peakRate ?? 0;
  const rehearsal = judge(await latest<Rehearsal>('rehearsal', { inputs, release }), {
    property: 'rehearsal',
    command: 'capacity --contract --rehearse',
    otherwise: (await latest('rehearsal')) && "another release or other numbers than the contract's",
    describe: (detail) =>
      `${detail.release}, ${detail.shortened ? 'with a shortened outage or queue' : 'at full scale'}`,
    doubt: (detail) => detail.inputs.peakRate < peak && `stale: the peak has risen to ${perSecond(peak)}`,
  });

  const stored = await latestCheckResults<DrillDetail>(db, 'drill');
  const drills = pipelines.map(({ name, maxInterval }) =>
    judge(
      stored.find(({ pipeline }) => pipeline === name),
      {
        property: `drill:${name}`,
        command: 'drill',
        staleAfterMs: DRILL_DUE_MS,
        describe: describeDrill,
        doubt: ({ detectionMs }) =>
          (detectionMs ?? 0) > maxInterval && `stale: maxInterval is now ${formatDuration(maxInterval)}`,
      },
    ),
  );
  const none: Finding = { property: 'drill', result: 'unverified', evidence: 'missing: no pipeline is configured' };
  return { capacity, rehearsal, drills: drills.length > 0 ? drills : [none] };
}

interface Clause {
  id: string;
  title: string;
  result: Result;
  findings: Finding[];
}

/** Escapes Markdown, so that text from a contract or a server cannot end a table cell or add markup. */
function escaped(text: string): string {
  return printable(text.replace(/\s+/g, ' ')).replace(/[\\|*<[`]/g, '\\$&');
}

function table([heading = [], ...body]: string[][]): string {
  const line = (cells: string[]) => `| ${cells.map(escaped).join(' | ')} |`;
  return [heading, heading.map(() => '---'), ...body].map(line).join('\n');
}

function section({ id, title, result, findings }: Clause): string[] {
  return [`### ${id}, ${title}: ${resultLabel(result)}`, table(findingRows(findings))];
}

function clausesOf(audit: Finding[], { capacity, rehearsal, drills }: Evidence): [Clause, Clause, Clause] {
  const clause = (id: string, title: string, findings: Finding[]) => ({
    id,
    title,
    result: overall(findings),
    findings,
  });
  return [
    clause('INF-DAT-017', 'versioned delivery configuration', audit),
    clause('INF-DAT-018', 'capacity and the effect of failure', [capacity, rehearsal]),
    clause('INF-DAT-019', 'detecting delay and loss', drills),
  ];
}

/** A section for an operations README. */
export function renderReport(contract: Contract, audit: Finding[], evidence: Evidence, now: number) {
  const clauses = clausesOf(audit, evidence);
  const [configuration, capacity, detection] = clauses;
  const assessment = evidence.capacity.detail;
  const rehearsal = evidence.rehearsal.detail;
  const limitations = Object.entries(contract.limitations).map(([name, failure]) => [name, failure || 'NOT DESCRIBED']);
  const blocks = [
    '## Delivery of MinIO bucket notifications',
    `Checked on ${formatTime(now)} UTC by \`bucket-reconciler audit --report\`, against ${escaped(contract.path)}. ` +
      'Unverified is not a pass.',
    table([['clause', 'result'], ...clauses.map(({ id, title, result }) => [`${id}, ${title}`, resultLabel(result)])]),
    ...section(configuration),
    limitations.length > 0 && table([['limitation', 'what one would observe'], ...limitations]),
    ...section(capacity),
    assessment && table([['quantity', 'value', 'arithmetic'], ...planRows(assessment.inputs, assessment.plan)]),
    assessment && escaped([assessment.overflow, ...assessment.notes].join(' ')),
    rehearsal && table(scenarioRows(rehearsal)),
    rehearsal && table(synchronousRows(rehearsal)),
    ...section(detection),
    'A passed drill shows that the scheduled job finds and repairs a lost event. ' +
      'This report does not check that the alert rules are loaded, or that they reach anyone.',
  ];
  return { lines: blocks.filter(Boolean).join('\n\n').split('\n'), result: overall(clauses) };
}
