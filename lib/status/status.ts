import type { Config } from '../config/pipeline.js';
import { type Backfill, unfinishedBackfills } from '../db/backfills.js';
import type { Database } from '../db/database.js';
import { countQuarantined } from '../db/quarantined.js';
import type { PipelineHealth } from '../db/reports/health.js';
import { visiblePipelines } from '../pipelines/visible.js';
import { count, type FormatCommand, type Step, someNames } from '../support/text.js';
import { type Concern, type Group, groupByCause } from './fleet.js';
import { type Diagnosis, diagnose, diagnoseUnregistered, remarksOn, type Wording } from './problems.js';

// Collects what the `status` command and the status page show. The view `pipelines` decides what is healthy.

export interface PipelineStatus {
  pipeline: string;
  state: 'healthy' | 'unhealthy' | 'never run';
  /** Undefined when the database does not know the pipeline. */
  health?: PipelineHealth;
  problems: Diagnosis[];
  remarks: Wording[];
}

export interface Status {
  statuses: PipelineStatus[];
  /** Unfinished backfills only. */
  backfills: Backfill[];
  quarantined: number;
  /** Remarks that belong to no pipeline. */
  remarks: Wording[];
}

const neverRun = (pipeline: string): PipelineStatus => ({
  pipeline,
  state: 'never run',
  problems: [diagnoseUnregistered(pipeline)],
  remarks: [],
});

/** The status of a database that has no schema yet. */
export function blankStatus({ pipelines }: Config): Status {
  return { statuses: pipelines.map(({ name }) => neverRun(name)), backfills: [], quarantined: 0, remarks: [] };
}

export async function readStatus(
  db: Database,
  config: Config,
  named: string | undefined,
  formatCommand: FormatCommand,
): Promise<Status> {
  const { known, unregistered, unconfigured } = await visiblePipelines(db, config, named);
  const backfills = await unfinishedBackfills(db);
  const quarantined = await countQuarantined(db);
  const statuses = known.map((health): PipelineStatus => {
    const state = health.healthy ? 'healthy' : health.problems.includes('never_run') ? 'never run' : 'unhealthy';
    return {
      pipeline: health.pipeline,
      state,
      health,
      problems: diagnose(health, formatCommand),
      remarks: remarksOn(health, backfills, formatCommand),
    };
  });
  const remarks: Wording[] = [];
  if (quarantined > 0) {
    const cause = `${count(quarantined, 'message')} in quarantine.`;
    remarks.push({ cause, next: [{ purpose: 'see why', args: ['quarantine'] }] });
  }
  if (unconfigured.length > 0) {
    const cause =
      `In the database but not in this configuration, and so not judged here: ${someNames(unconfigured)}. ` +
      'A retired pipeline stays in the alerts until "prune --forget".';
    remarks.push({ cause, next: [] });
  }
  return { statuses: [...statuses, ...unregistered.map(neverRun)], backfills, quarantined, remarks };
}

export const NO_PIPELINE: Wording = {
  cause: 'The database knows no pipeline. Check DATABASE_URL, and that the CronJob is there.',
  next: [{ purpose: "with the job's settings, test its connections", args: ['doctor'] }],
};

export const unhealthy = (statuses: readonly PipelineStatus[]) => statuses.filter(({ state }) => state !== 'healthy');

export const areHealthy = (statuses: readonly PipelineStatus[]) =>
  statuses.length > 0 && unhealthy(statuses).length === 0;

export function headline(statuses: readonly PipelineStatus[]): string {
  const all = statuses.length;
  const some = unhealthy(statuses).length;
  if (all === 0) return 'Nothing is being checked';
  if (some === 0) return all === 1 ? 'The pipeline is healthy' : `All ${all} pipelines are healthy`;
  return `${some} of ${count(all, 'pipeline')} ${some === 1 ? 'needs' : 'need'} attention`;
}

export function worstFirst(statuses: readonly PipelineStatus[]): PipelineStatus[] {
  const rank = ({ state, remarks }: PipelineStatus) => (state !== 'healthy' ? 0 : remarks.length > 0 ? 1 : 2);
  return statuses.toSorted((a, b) => rank(a) - rank(b));
}

/** A problem or a remark of one pipeline. */
export interface Issue extends Concern, Wording {
  isProblem: boolean;
}

export function issuesOf({ pipeline, problems, remarks }: PipelineStatus): Issue[] {
  const issueOf = ({ cause, next, variant }: Wording, problem?: string): Issue => ({
    pipeline,
    causeId: JSON.stringify([problem, variant]),
    cause,
    next,
    isProblem: problem !== undefined,
  });
  return [...problems.map((each) => issueOf(each, each.problem)), ...remarks.map((each) => issueOf(each))];
}

/** Keeps each suggested command only with the first issue that suggests it. */
export function withoutRepeatedSteps(issues: readonly Issue[]): Issue[] {
  const suggested = new Set<string>();
  function isNew({ args }: Step): boolean {
    const command = args.join(' ');
    if (suggested.has(command)) return false;
    suggested.add(command);
    return true;
  }
  return issues.map((issue) => ({
    ...issue,
    next: issue.next.filter(isNew),
  }));
}

export function sharedCauses(statuses: readonly PipelineStatus[]): Group<Issue>[] {
  return groupByCause(statuses.flatMap(issuesOf).sort((a, b) => Number(b.isProblem) - Number(a.isProblem)));
}
