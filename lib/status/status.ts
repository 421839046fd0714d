import type { Config } from '../config/pipeline.js';
import { type Backfill, unfinishedBackfills } from '../db/backfills.js';
import { type Database, databaseNow } from '../db/database.js';
import { countQuarantined } from '../db/quarantined.js';
import type { PipelineHealth } from '../db/reports/health.js';
import { readStreamHealth } from '../db/stream-checkpoints.js';
import { visiblePipelines } from '../pipelines/visible.js';
import { count, type FormatCommand, type Step, someNames } from '../support/text.js';
import { readActions, type SharedAction } from './actions.js';
import { type Concern, type Group, groupByCause } from './fleet.js';
import { pasteable } from './hints.js';
import { type Diagnosis, diagnose, diagnoseUnregistered, remarksOn } from './problems.js';
import { warningsOnStream } from './warnings.js';
import type { Wording } from './wording.js';

// Collects what the `status` command and the status page show. The view `pipelines` decides what is healthy.

export interface PipelineStatus {
  pipeline: string;
  /** With `warning` the view calls it healthy, but one of its remarks is a warning. */
  state: 'healthy' | 'warning' | 'unhealthy' | 'never run';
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
  actions: SharedAction[];
}

const neverRun = (pipeline: string): PipelineStatus => ({
  pipeline,
  state: 'never run',
  problems: [diagnoseUnregistered(pipeline)],
  remarks: [],
});

/** The status of a database that has no schema yet. */
export function blankStatus({ pipelines }: Config): Status {
  return {
    statuses: pipelines.map(({ name }) => neverRun(name)),
    backfills: [],
    quarantined: 0,
    remarks: [],
    actions: [],
  };
}

export async function readStatus(db: Database, config: Config, formatCommand: FormatCommand): Promise<Status> {
  const { known, unregistered, unconfigured } = await visiblePipelines(db, config);
  const backfills = await unfinishedBackfills(db);
  const quarantined = await countQuarantined(db);
  const statuses = known.map((health): PipelineStatus => {
    const { pipeline } = health;
    function runnable<Own extends Wording>(wording: Own): Own {
      const { next, elsewhere } = pasteable(wording.next, config, pipeline);
      return { ...wording, cause: wording.cause + elsewhere, next };
    }
    const problems = diagnose(health, formatCommand).map(runnable);
    const remarks = remarksOn(health, backfills, formatCommand).map(runnable);
    const ifHealthy = remarks.some(({ isWarning }) => isWarning) ? 'warning' : 'healthy';
    const state = health.healthy ? ifHealthy : health.problems.includes('never_run') ? 'never run' : 'unhealthy';
    return { pipeline, state, health, problems, remarks };
  });
  const remarks: Wording[] = [];
  if (quarantined > 0) {
    const cause = `${count(quarantined, 'message')} in quarantine.`;
    remarks.push({ cause, next: [{ purpose: 'see why', args: ['quarantine'] }], isWarning: true });
  }
  const sources = new Set(known.flatMap(({ feeds }) => feeds.map(({ source }) => source.replace(/^stream /, ''))));
  const now = await databaseNow(db);
  for (const stream of (await readStreamHealth(db)).filter(({ stream }) => sources.has(stream)))
    remarks.push(...warningsOnStream(stream, now));
  if (unconfigured.length > 0) {
    const cause =
      `In the database but not in this configuration, and so not judged here: ${someNames(unconfigured)}. ` +
      'A retired pipeline stays in the alerts until "prune --forget".';
    remarks.push({ cause, next: [] });
  }
  const actions = await readActions(
    db,
    known.map(({ pipeline }) => pipeline),
  );
  return { statuses: [...statuses, ...unregistered.map(neverRun)], backfills, quarantined, remarks, actions };
}

export const NO_PIPELINE: Wording = {
  cause:
    'The database knows no pipeline. Check DATABASE_URL, and that the CronJob is there. Where its settings are, run "doctor".',
  next: [],
};

export const isHealthy = ({ state }: PipelineStatus) => state === 'healthy' || state === 'warning';

export const areHealthy = (statuses: readonly PipelineStatus[]) => statuses.length > 0 && statuses.every(isHealthy);

/** The pipelines that are not plainly healthy, the worst first. */
export const unwell = (statuses: readonly PipelineStatus[]) =>
  worstFirst(statuses).filter(({ state }) => state !== 'healthy');

/** `remarks` are those that belong to no pipeline. */
export function headline(statuses: readonly PipelineStatus[], remarks: readonly Wording[] = []): string {
  const all = statuses.length;
  const bad = statuses.filter((status) => !isHealthy(status)).length;
  const warned = unwell(statuses).length - bad;
  const haveWarnings = `${warned === 1 ? 'has' : 'have'} a warning`;
  if (all === 0) return 'Nothing is being checked';
  if (bad > 0)
    return `${bad} of ${count(all, 'pipeline')} ${bad === 1 ? 'needs' : 'need'} attention${warned > 0 ? `, and ${warned} ${haveWarnings}` : ''}`;
  if (warned > 0) return `${all === 1 ? 'The pipeline' : `${warned} of ${all} pipelines`} ${haveWarnings}`;
  const healthy = all === 1 ? 'The pipeline is healthy' : `All ${all} pipelines are healthy`;
  return remarks.some(({ isWarning }) => isWarning) ? `${healthy}, but there is a warning` : healthy;
}

export function worstFirst(statuses: readonly PipelineStatus[]): PipelineStatus[] {
  const rank = (status: PipelineStatus) =>
    !isHealthy(status) ? 0 : status.state === 'warning' ? 1 : status.remarks.length > 0 ? 2 : 3;
  return statuses.toSorted((a, b) => rank(a) - rank(b));
}

/** A problem or a remark of one pipeline. */
export interface Issue extends Concern, Wording {
  isProblem: boolean;
}

export function issuesOf({ pipeline, problems, remarks }: PipelineStatus): Issue[] {
  const issueOf = ({ cause, next, variant, isWarning = false }: Wording, problem?: string): Issue => ({
    pipeline,
    causeId: JSON.stringify([problem, variant]),
    cause,
    next,
    isProblem: problem !== undefined,
    isWarning,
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
  const weight = ({ isProblem, isWarning }: Issue) => (isProblem ? 2 : Number(isWarning));
  return groupByCause(statuses.flatMap(issuesOf).sort((a, b) => weight(b) - weight(a)));
}
