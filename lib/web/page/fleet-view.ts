import type { PipelineHealth } from '../../db/reports/health.js';
import type { Group } from '../../status/fleet.js';
import { type Issue, type PipelineStatus, sharedCauses, worstFirst } from '../../status/status.js';
import { formatDuration } from '../../support/duration.js';
import type { FormatCommand } from '../../support/text.js';
import { count, grouped, NAMES_SHOWN } from '../../support/text.js';
import { type Content, type Html, html } from './html.js';
import { type Column, folded, pipelineLink, table } from './layout.js';
import { issueNotices, stateBadge } from './pipeline-card.js';

// Replaces the pipelines' cards when there are too many to show. Each name links to its pipeline's card.

const links = (names: string[]) => html`<p class="row">${names.map(pipelineLink)}</p>`;

function groupCard({ pipelines, concerns }: Group<Issue>, formatCommand: FormatCommand): Html {
  const [first = ''] = pipelines;
  const rest = pipelines.slice(NAMES_SHOWN);
  const shared = html`<h2>${count(pipelines.length, 'pipeline')}</h2>
    ${links(pipelines.slice(0, NAMES_SHOWN))}
    ${rest.length > 0 && folded(`more:${first}:${pipelines.length}`, `and ${rest.length} more`, links(rest))}
    <p class="soft">As ${first} has it:</p>`;
  return html`<section class="card" aria-label="${first}${pipelines.length > 1 && ' and others'}">
    ${pipelines.length > 1 ? shared : html`<h2>${pipelineLink(first)}</h2>`}
    ${issueNotices(concerns, formatCommand)}
  </section>`;
}

const checkedUpTo = ({ watermarkAge }: PipelineHealth) =>
  watermarkAge === null ? 'never' : `${formatDuration(Math.max(0, watermarkAge))} ago`;

const COLUMNS: Column<PipelineStatus>[] = [
  { label: 'Pipeline', style: 'wide', cell: ({ pipeline }) => pipelineLink(pipeline) },
  { label: 'State', cell: stateBadge },
  { label: 'Checked up to', style: 'number', cell: ({ health }) => health && checkedUpTo(health) },
  {
    label: 'Unfinished gaps',
    style: 'number',
    cell: ({ health }) => health && grouped(health.openGaps + health.sentGaps + health.exhaustedGaps),
  },
];

export function fleetSections(statuses: PipelineStatus[], formatCommand: FormatCommand): Content {
  const all = folded('all', `All ${statuses.length} pipelines`, table(COLUMNS, worstFirst(statuses), ''));
  return [
    sharedCauses(statuses).map((group) => groupCard(group, formatCommand)),
    html`<section class="card" aria-label="All pipelines">${all}</section>`,
  ];
}
