// Compares a bucket with what a queue received. It uses nothing of the product's, so that it shares none of its faults.
import { XMLParser } from 'fast-xml-parser';
import type { Client } from 'minio';

/** What a key, or one version of it, is or is said to be. */
interface State {
  key: string;
  versionId: string | undefined;
  kind: 'object' | 'delete marker' | 'removed';
  etag: string | undefined;
}

export interface Stored extends State {
  isLatest: boolean;
  nanos: bigint;
}

export interface Word extends State {
  sequencer: bigint;
  /** Of a re-emit. MinIO's own events have none. */
  gap: string | undefined;
}

export interface Finding {
  key: string;
  text: string;
}

function kindOf(eventName: string): State['kind'] {
  if (eventName.includes('ObjectCreated')) return 'object';
  return eventName.endsWith('DeleteMarkerCreated') ? 'delete marker' : 'removed';
}

/** A NoOP says that a delete found nothing to do, which is no word on the key. */
export const wordsIn = (records): Word[] =>
  records
    .filter(({ eventName }) => !eventName.endsWith(':NoOP'))
    .map(({ eventName, responseElements, s3: { object } }) => ({
      key: decodeURIComponent(object.key.replaceAll('+', ' ')),
      versionId: object.versionId,
      kind: kindOf(eventName),
      etag: object.eTag,
      sequencer: BigInt(`0x${object.sequencer}`),
      gap: responseElements?.['x-reconciler-gap'],
    }));

const parser = new XMLParser({
  parseTagValue: false,
  isArray: (name) => name === 'Version' || name === 'DeleteMarker',
});

const storedAs =
  (kind: State['kind']) =>
  ({ Key, VersionId, ETag, IsLatest, LastModified }): Stored => ({
    key: Key,
    versionId: VersionId,
    kind,
    etag: /[\da-f]{32}/.exec(ETag)?.[0],
    isLatest: IsLatest === 'true',
    nanos: BigInt(Date.parse(LastModified)) * 1_000_000n,
  });

/** Every version and delete marker. The `minio` package only signs: its own paging fails on keys with a plus. */
export async function versionsIn(client: Client, bucket: string): Promise<Stored[]> {
  const found: Stored[] = [];
  for (let from = {}; ; ) {
    const reply = await fetch(await client.presignedUrl('GET', bucket, '', 60, { versions: '', ...from }));
    const body = await reply.text();
    if (!reply.ok) throw new Error(`The audit's listing was answered with ${reply.status}: ${body}`);
    const { Version = [], DeleteMarker = [], ...page } = parser.parse(body).ListVersionsResult;
    found.push(...Version.map(storedAs('object')), ...DeleteMarker.map(storedAs('delete marker')));
    if (page.IsTruncated === 'false') return found;
    from = { 'key-marker': page.NextKeyMarker, 'version-id-marker': page.NextVersionIdMarker };
  }
}

function grouped<T>(items: T[], nameOf: (item: T) => string) {
  const groups = new Map<string, T[]>();
  for (const item of items) groups.set(nameOf(item), [...(groups.get(nameOf(item)) ?? []), item]);
  return groups;
}

const bySequencer = (words: Word[]) => words.reduce((last, word) => (word.sequencer > last.sequencer ? word : last));
const byArrival = (words: Word[]) => words[words.length - 1];

function isTrue({ kind, etag }: Word, stored: Stored | undefined) {
  if (!stored) return kind !== 'object';
  return kind === stored.kind && (kind !== 'object' || etag === stored.etag);
}

function mistake(word: Word, stored: Stored | undefined) {
  if (!stored) return 'is gone, and is said to exist';
  if (word.kind === stored.kind) return 'is said to have another etag';
  const said = { object: 'an object', 'delete marker': 'a delete marker', removed: 'removed' }[word.kind];
  return `${stored.kind === 'object' ? 'exists' : 'is a delete marker'}, and is said to be ${said}`;
}

interface Audited {
  stored: Stored[];
  /** In the order in which the queue accepted them. */
  words: Word[];
  versioned: boolean;
  /** For one stated limit: a relay that is killed, or a Postgres that crashes, forgets the last events. */
  wasForgotten?: (word: Word) => boolean;
}

/** Says what two consumers have wrong: one that orders by sequencer, and one that takes the last message to arrive. */
export function audit({ stored, words, versioned, wasForgotten = () => false }: Audited) {
  const nameOf = ({ key, versionId }: State) => (versioned ? `version ${versionId} of ${key}` : key);
  const storedByName = new Map(stored.map((each) => [nameOf(each), each]));
  const heard = grouped(words, nameOf);
  const wrong: Finding[] = [];
  const misledByMinio: Finding[] = [];
  const forgotten: Finding[] = [];
  const announcedNotStored: Finding[] = [];

  for (const name of new Set([...storedByName.keys(), ...heard.keys()])) {
    const [state, said = []] = [storedByName.get(name), heard.get(name)];
    const { key } = state ?? said[0];
    const finding = (text: string) => ({ key, text: `${name} ${text}` });
    const truths = said.filter((word) => isTrue(word, state));
    if (versioned && !state) {
      if (bySequencer(said).kind !== 'removed') announcedNotStored.push(finding('was announced, and is not stored'));
      continue;
    }
    // A loss has no excuse. The same bytes written again have the same etag, but a later time.
    if (state && !truths.some(({ sequencer }) => versioned || sequencer >= state.nanos)) {
      const how = versioned ? 'was never announced as what it is' : 'was written again unannounced';
      wrong.push(finding(said.length === 0 ? 'exists, and was never announced' : how));
      continue;
    }
    for (const [order, word] of Object.entries({ sequencer: bySequencer(said), arrival: byArrival(said) })) {
      if (isTrue(word, state)) continue;
      const found = finding(`${mistake(word, state)}, by ${order}`);
      if (order === 'sequencer' && !word.gap && truths.length > 0) misledByMinio.push(found);
      else (wasForgotten(word) ? forgotten : wrong).push(found);
    }
  }
  const latestDiffers = versioned ? latestThatDiffer(stored, words) : [];
  return { wrong, apart: { misledByMinio, forgotten, announcedNotStored, latestDiffers } };
}

function latestThatDiffer(stored: Stored[], words: Word[]): Finding[] {
  const latest = new Map(stored.filter(({ isLatest }) => isLatest).map(({ key, versionId }) => [key, versionId]));
  return [...grouped(words, ({ key }) => key)]
    .filter(([key, said]) => bySequencer(said).versionId !== latest.get(key))
    .map(([key]) => ({ key, text: `the latest version of ${key} is not its last event by sequencer` }));
}
