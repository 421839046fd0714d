import type { Pipeline } from '../../config/settings.js';
import type { Write } from '../../events/types.js';
import { lookUpWrite } from '../../store/head.js';
import { listPages } from '../../store/list.js';
import { readNotificationRules } from '../../store/notification-rules.js';
import { openStore, type Store } from '../../store/store.js';
import { unlessDenied } from '../audit/observe.js';
import { type Check, check, failed, untested } from './check.js';
import { checkRules, RULES } from './rules.js';

const [LIST, READ] = ['list objects', 'read objects'];
const SAMPLE_SIZE = 100;

async function checkReading(store: Store, sample: Write | undefined): Promise<Check> {
  if (!sample) return check(READ, 'unverified', 'there is no object to try a HEAD on: put one, and run this again');
  const { stands } = await lookUpWrite(store, sample);
  if (stands) return check(READ, 'pass', `HEAD of ${sample.key} agrees with the listing`);
  return check(
    READ,
    'warn',
    `HEAD of ${sample.key} differs from the listing: unless it just changed, look for a cache`,
  );
}

async function checkObjects(store: Store, { prefix, suffix }: Pipeline): Promise<Check[]> {
  let writes: Write[] = [];
  try {
    for await (const page of listPages(store, { prefix }, SAMPLE_SIZE)) {
      writes = page.writes.filter(({ kind }) => kind === 'created');
      break;
    }
  } catch (error) {
    return [failed(LIST)(error), ...untested([READ], 'a listing')];
  }
  const place = `${store.bucket}/${prefix}`;
  const listing =
    writes.length === 0 && prefix
      ? check(LIST, 'warn', `${place} can be listed, but is empty: check the prefix`)
      : check(LIST, 'pass', `${place} can be listed`);
  const sample = writes.find(({ key }) => key.endsWith(suffix)) ?? writes[0];
  return [listing, await checkReading(store, sample).catch(failed(READ))];
}

/** `clockLead` is how far the store's clock is ahead of this process's. */
export async function checkStore(
  pipeline: Pipeline,
  all: Pipeline[],
): Promise<{ checks: Check[]; clockLead?: number }> {
  let store: Store;
  try {
    store = await openStore(pipeline);
  } catch (error) {
    return { checks: [failed('store')(error), ...untested([LIST, READ, RULES], 'the store')] };
  }
  const { type, http, bucket, versioning } = store;
  const [objects, rules] = await Promise.all([
    checkObjects(store, pipeline),
    readNotificationRules(store)
      .catch(unlessDenied)
      .then((found) => checkRules(pipeline, found, all), failed(RULES)),
  ]).finally(store.close);
  const opened = check(
    'store',
    'pass',
    `${http.endpoint}, of type ${type}; bucket ${bucket} has versioning ${versioning}`,
  );
  return { checks: [opened, ...objects, rules], clockLead: http.clock.now() - Date.now() };
}
