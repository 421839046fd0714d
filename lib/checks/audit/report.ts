import { formatTime, printable } from '../../support/text.js';
import { planRows } from '../capacity/explain.js';
import { scenarioRows, synchronousRows } from '../capacity/rehearsal/describe.js';
import type { Contract } from './contract.js';
import type { Evidence } from './evidence.js';
import { type Finding, findingRows, overall, type Result, shout } from './finding.js';

interface Clause {
  id: string;
  title: string;
  result: Result;
  findings: Finding[];
}

/** Text from a contract or a server cannot end a cell, or bring its own markup. */
function escaped(text: string): string {
  return printable(text.replace(/\s+/g, ' ')).replace(/[\\|*<[`]/g, '\\$&');
}

function table([heading = [], ...body]: string[][]): string {
  const line = (cells: string[]) => `| ${cells.map(escaped).join(' | ')} |`;
  return [heading, heading.map(() => '---'), ...body].map(line).join('\n');
}

function section({ id, title, result, findings }: Clause): string[] {
  return [`### ${id}, ${title}: ${shout(result)}`, table(findingRows(findings))];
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
  const [assessment, rehearsal] = [evidence.capacity.detail, evidence.rehearsal.detail];
  const limitations = Object.entries(contract.limitations).map(([name, failure]) => [name, failure || 'NOT DESCRIBED']);
  const blocks = [
    '## Delivery of MinIO bucket notifications',
    `Checked on ${formatTime(now)} UTC by \`bucket-reconciler audit --report\`, against ${escaped(contract.path)}. ` +
      'Unverified is not a pass.',
    table([['clause', 'result'], ...clauses.map(({ id, title, result }) => [`${id}, ${title}`, shout(result)])]),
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
