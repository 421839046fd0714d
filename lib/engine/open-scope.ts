import { isDeepStrictEqual } from 'node:util';
import type { Pipeline } from '../config/pipeline.js';
import { coverRemovals, readCoverage } from '../db/coverage.js';
import { readFirstEvents } from '../db/ledger.js';
import { forgetLiveKeysOutside } from '../db/live-keys.js';
import { readPipeline } from '../db/pipelines.js';
import { type RuleAnswer, readRuleReadings, recordRules } from '../db/rules.js';
import { filterOf } from '../model/filter.js';
import { historyOf, type RuleReading } from '../model/rules.js';
import { announcesRemovals, deletionGlobs, kindsThatCount, type Scope } from '../model/scope.js';
import { readNotificationRules } from '../store/notification-rules.js';
import type { Store } from '../store/store.js';
import { StoreError } from '../store/store-error.js';
import { endsWithin } from '../support/concurrency.js';
import { targetHints } from '../transports/destinations.js';
import type { Job } from './job.js';

/** Undefined if the store denies or lacks the request for its rules, and under `feed: none`, where no rule applies. */
export async function askForRules(store: Store, { feed }: Pipeline): Promise<RuleAnswer | undefined> {
  if (feed === 'none') return undefined;
  const askedAt = store.http.clock.now();
  const rules = await readNotificationRules(store);
  return rules && { rules, askedAt, answeredAt: store.http.clock.now() };
}

/** Adds the store's answer to the readings in memory only, for a command that stores nothing. */
export function withAnswer(readings: RuleReading[], answer: RuleAnswer | undefined): RuleReading[] {
  if (!answer || isDeepStrictEqual(readings.at(-1)?.rules, answer.rules)) return readings;
  return [...readings, { rules: answer.rules, firstSeen: answer.answeredAt, lastSeen: answer.askedAt }];
}

type Opening = Pick<Job, 'db' | 'pipeline' | 'pipelineId' | 'store' | 'patienceMs' | 'predecessorIds'>;

/**
 * If the rules cannot be read just now, the last known rules stay in force. If none are on record, the failure is thrown,
 * since the settings alone might send events that nobody subscribed to.
 */
async function answerOrLastKnown({ db, pipelineId, patienceMs }: Opening, asking: Promise<RuleAnswer | undefined>) {
  const answering = asking.catch((error) => (error instanceof StoreError ? error : Promise.reject(error)));
  const answer = (await endsWithin(patienceMs, answering)) ? await answering : 'late';
  if (answer !== 'late' && !(answer instanceof StoreError)) return answer;
  return (await readRuleReadings(db, pipelineId)).length > 0 ? undefined : asking;
}

/** Works out which writes the pipeline is responsible for now. With `record`, the rules just read are also stored. */
export async function openScope(
  opening: Opening,
  record: boolean,
  asking = askForRules(opening.store, opening.pipeline),
): Promise<Pick<Job, 'scope' | 'rulesReadAt' | 'fedSince' | 'unfedFrom'>> {
  const { db, pipeline, pipelineId, store, predecessorIds } = opening;
  const answer = await answerOrLastKnown(opening, asking);
  const storeNow = store.http.clock.now();
  if (answer && record) await recordRules(db, pipelineId, answer, storeNow);
  const hasEvents = pipeline.feed !== 'none';
  const readings = hasEvents ? await readRuleReadings(db, pipelineId) : [];
  const rules = historyOf(record ? readings : withAnswer(readings, answer), targetHints(pipeline), !pipeline.pattern);
  if (record && !pipeline.events && announcesRemovals(rules)) await coverRemovals(db, pipelineId, pipeline);

  const firstEvents = await readFirstEvents(db, [pipelineId]);
  const inherited = predecessorIds.length > 0 ? await readFirstEvents(db, predecessorIds) : {};
  const hadRemoval = !pipeline.table && ('removed' in firstEvents || 'removed' in inherited);
  const filter = { ...filterOf(pipeline), events: kindsThatCount(pipeline.events, rules, hadRemoval) };
  const startingNow = record ? [] : filter.events.map((kind) => ({ ...filter, kind, since: storeNow }));
  const coverage = [...(await readCoverage(db, pipelineId)), ...startingNow];
  const scope: Scope = { filter, coverage, rules, precision: store.traits.precision };

  // A key that was deleted while no rule announced removals must not be reported as removed once a rule does.
  const [before, now] = rules.periods.slice(-2);
  if (record && before && now?.firstSeen === answer?.answeredAt)
    await forgetLiveKeysOutside(db, pipelineId, deletionGlobs(scope, [before]) ?? []);
  const fedSince = hasEvents ? Math.min(...Object.values(firstEvents)) : -Infinity;
  // Missing events do not suggest an unfed ledger before the first rule, when the store sent none, or before a rename,
  // when they fed the ledger of the pipeline's former name.
  const renamedAt = Object.keys(inherited).length > 0 ? (await readPipeline(db, pipelineId)).registeredAt : -Infinity;
  const unfedFrom = Math.max(rules.subscribedAt ?? -Infinity, renamedAt);
  return { scope, rulesReadAt: answer?.askedAt ?? storeNow, fedSince, unfedFrom };
}
