import { canBeKey, formDecode, formEncode, MAX_KEY_BYTES } from '../../model/keys.js';
import { agrees, DETAILS, type Detail, type Row, type RowSource } from '../../model/rows.js';
import type { Write } from '../../model/types.js';
import { lookUpLimit, versionsOf } from '../../store/head.js';
import { listPages } from '../../store/list.js';
import type { Store } from '../../store/store.js';
import { onObjectsFault } from '../../store/store-error.js';
import { formatTime } from '../../support/text.js';

// Judges whether a table's rows describe this bucket's objects at all. Only existing rows count, and not missing ones, so
// an application that has stopped working does not look like a wrong query.

/** `isProven` says that some row agrees with its object. `untested` says that there is no row, or no object, to tell by. */
export type Fit =
  { state: 'fits'; isProven: boolean } | { state: 'untested'; hasObjects: boolean } | { state: 'wrong'; why: string };

/** A query that has matched before is checked again in every turn, so that check starts with a small sample. */
const SAMPLES = { glance: 4, whole: 100 };
/** Rows outlive objects that expire, so a table is suspect only if less than this share of its rows have an object. */
const LEAST_SHARE = 0.1;
/** Fewer rows than this may all be of overwritten objects. */
const LEAST_PAIRS = 10;
const VERSIONS_COMPARED = 20;

/** What a row's key may have been meant as, each with the cause and its remedy. */
export function respellingsOf(key: string, bucket: string): { key: string; cause: string }[] {
  const withoutBucket = (path: string) => (path.startsWith(`${bucket}/`) ? path.slice(bucket.length + 1) : path);
  const decodings = (text: string) => [formDecode(text.replaceAll('+', '%2B')), formDecode(text)];
  const path = /^[a-z][a-z\d+.-]*:\/\/[^/]*\/([^?]*)/is.exec(key)?.[1];
  const bare = key.replace(/^\/+/, '');
  const guesses: [string, (string | undefined)[]][] = path
    ? [
        [
          'the rows are URLs, and not keys: cut off all that stands before the key',
          [path, ...decodings(path)].flatMap((each) => (each ? [withoutBucket(each), each] : [])),
        ],
      ]
    : [
        ["the rows have a leading slash: cut it off, as with ltrim(key, '/')", [bare]],
        [
          'the rows have the bucket in front: cut it off',
          [
            withoutBucket(bare),
            ...decodings(bare).map((each) => (each?.startsWith(`${bucket}/`) ? withoutBucket(each) : undefined)),
          ],
        ],
        ['the rows are URL-encoded, as keys are in events: decode them', decodings(key)],
      ];
  const seen = new Set([key]);
  return guesses.flatMap(([cause, keys]) =>
    keys.flatMap((each) => (each && !seen.has(each) && seen.add(each) ? { key: each, cause } : [])),
  );
}

/** The key's newest versions. A text that can be no key has none. */
export async function versionsNamed(store: Store, key: string, most: number): Promise<Write[]> {
  return canBeKey(key) ? versionsOf(store, key, most) : [];
}

interface Pair {
  row: Row;
  /** The creations of its key. */
  objects: Write[];
}

interface Slip {
  row: string;
  object: string;
  cause: string;
}

const MD5_ETAG = /^[\da-f]{32}(-\d+)?$/i;

/** Whether the row's value has another format than the object's, which no overwrite could explain. */
function isOfAnotherKind(detail: Detail, { row, objects }: Pair): boolean {
  if (detail === 'etag') return !MD5_ETAG.test(row.etag ?? '') && objects.every(({ etag }) => MD5_ETAG.test(etag));
  return detail === 'versionId' && objects.every(({ versionId }) => versionId.length !== row.versionId?.length);
}

const DISAGREEMENTS: Record<Detail, (row: Row, object: Write) => string> = {
  etag: (row, object) =>
    `etag never agrees with the object's, as ${row.etag} beside ${object.etag}: if it is a checksum of the application's own, such as a SHA-256, leave it out`,
  size: (row, object) =>
    `size never agrees with the object's, as ${row.size} beside ${object.size}: give it in bytes, or leave it out`,
  time: (row, object) =>
    `time is always before the write, as ${formatTime(Math.max(0, row.time ?? 0))} beside ${formatTime(object.writtenAt)} UTC: give the time of processing in its right zone, or leave it out`,
  versionId: (row, object) =>
    `version_id never agrees with the object's, as ${row.versionId} beside ${object.versionId || 'none'}: give the store's id, or leave it out`,
};

class Judge {
  readonly #limit = lookUpLimit();

  constructor(
    private readonly source: RowSource,
    private readonly store: Store,
    private readonly prefix: string,
  ) {}

  async objectsOf(key: string): Promise<Write[]> {
    const versions = await this.#limit(() =>
      versionsNamed(this.store, key, VERSIONS_COMPARED).catch(onObjectsFault<Write[]>([])),
    );
    return versions.filter(({ kind }) => kind === 'created');
  }

  async pairsOf(rows: readonly Row[]): Promise<Pair[]> {
    const pairs = await Promise.all(rows.map(async (row) => ({ row, objects: await this.objectsOf(row.key) })));
    return pairs.filter(({ objects }) => objects.length > 0);
  }

  async firstObjects(): Promise<Write[]> {
    for await (const { writes } of listPages(this.store, { prefix: this.prefix })) {
      const objects = writes.filter(({ kind, current }) => kind === 'created' && current);
      if (objects.length > 0) return objects;
    }
    return [];
  }

  /** Whether the row agrees in this detail with any version of its object. Undefined if either side lacks the detail. */
  agreement(detail: Detail, { row, objects }: Pair): boolean | undefined {
    const all = objects.map((object) => agrees(detail, row, object, this.store.traits.precision));
    return all.includes(true) || (all.includes(false) ? false : undefined);
  }

  wrongColumn(pairs: readonly Pair[], leastPairs: number): string | undefined {
    for (const detail of DETAILS) {
      const told = pairs.filter((pair) => this.agreement(detail, pair) !== undefined);
      const [first] = told;
      if (!first || told.some((pair) => this.agreement(detail, pair))) continue;
      if (told.length >= leastPairs || told.every((pair) => isOfAnotherKind(detail, pair)))
        return `its ${DISAGREEMENTS[detail](first.row, first.objects[0] as Write)} (key ${JSON.stringify(first.row.key)})`;
    }
    return undefined;
  }

  /** Of rows that match no object, finds those that would match one if their key were spelt differently. */
  async slipsOf(rows: readonly Row[]): Promise<Slip[]> {
    const slips = rows.map(async ({ key: row }) => {
      for (const { key, cause } of respellingsOf(row, this.store.bucket))
        if ((await this.objectsOf(key)).length > 0) return [{ row, object: key, cause }];
      return [];
    });
    return (await Promise.all(slips)).flat();
  }

  /** Starts from the objects: finds those that have a row, and those whose row lacks the key's leading folders. */
  async rowsOfObjects(objects: readonly Write[]): Promise<{ pairs: Pair[]; slips: Slip[] }> {
    const endingsOf = (key: string) => [...key.matchAll(/\/(?=.)/gs)].map(({ index }) => key.slice(index + 1));
    const found = await this.source.rowsOf([...new Set(objects.flatMap(({ key }) => [key, ...endingsOf(key)]))]);
    const pairs = objects.flatMap((object) => (found.get(object.key) ?? []).map((row) => ({ row, objects: [object] })));
    const slips = objects.flatMap(({ key }) => {
      const row = found.has(key) ? undefined : endingsOf(key).find((ending) => found.has(ending));
      const lacking = JSON.stringify(key.slice(0, key.length - (row?.length ?? 0)));
      return row ? { row, object: key, cause: `the rows lack a prefix, here ${lacking}: put it in front` } : [];
    });
    return { pairs, slips };
  }
}

const beside = ({ row, object, cause }: Slip) =>
  `A row has ${JSON.stringify(row.slice(0, MAX_KEY_BYTES))}, and an object has ${JSON.stringify(object)}. It seems that ${cause}`;

interface Circumstances {
  /** The query has matched before. Its rows may have outlived their objects, so only a specific mistake makes it wrong. */
  hasMatched?: boolean;
  /** The caller looks for rows without an object, so it is not enough for a fit that the objects have rows. */
  seeksOrphans?: boolean | undefined;
}

/** `prefix` is where the objects of interest are. */
export async function judgeFit(
  source: RowSource,
  store: Store,
  prefix: string,
  { hasMatched = false, seeksOrphans }: Circumstances = {},
): Promise<Fit> {
  const judge = new Judge(source, store, prefix);
  const wrong = (why: string): Fit => ({
    state: 'wrong',
    why: `${source.name} does not fit bucket ${store.bucket}: ${why}`,
  });
  const mismatch = (slip: Slip) => wrong(`hardly any of its rows is an object. ${beside(slip)}`);

  function byColumns(pairs: Pair[]): Fit {
    const column = judge.wrongColumn(pairs, hasMatched ? Infinity : LEAST_PAIRS);
    const agreesInAll = (pair: Pair) => DETAILS.every((detail) => judge.agreement(detail, pair) !== false);
    return column ? wrong(column) : { state: 'fits', isProven: hasMatched || pairs.some(agreesInAll) };
  }

  async function byObjects(stray: Row | undefined): Promise<Fit> {
    const objects = await judge.firstObjects();
    if (!stray || !objects[0]) return { state: 'untested', hasObjects: objects.length > 0 };
    const { pairs, slips } = await judge.rowsOfObjects(objects);
    if (slips[0] && slips.length > pairs.length) return mismatch(slips[0]);
    if (!seeksOrphans && pairs.length >= LEAST_SHARE * Math.min(objects.length, SAMPLES.whole)) return byColumns(pairs);
    const cause = 'they are of another bucket or store, or that their column is not the whole key';
    return mismatch({ row: stray.key, object: objects[0].key, cause });
  }

  async function bySample(rows: Row[]): Promise<Fit> {
    const pairs = await judge.pairsOf(rows);
    const strays = rows.filter((row) => !pairs.some((pair) => pair.row === row));
    const slips = strays.length > pairs.length ? await judge.slipsOf(strays) : [];
    if (slips[0] && slips.length > pairs.length) return mismatch(slips[0]);
    return !hasMatched && pairs.length < Math.max(1, LEAST_SHARE * rows.length)
      ? byObjects(strays[0])
      : byColumns(pairs);
  }

  // The first rows are the oldest, and may be in a spelling that the application has left behind.
  const glance = hasMatched ? await bySample(await source.sample(SAMPLES.glance, 'first')) : undefined;
  return glance?.state === 'fits' ? glance : bySample(await source.sample(SAMPLES.whole, 'random'));
}

/** Explains the mistake if most of the objects that seem to lack a row have one under another spelling of their key. */
export async function findMisspelling(
  source: RowSource,
  bucket: string,
  missing: readonly Write[],
): Promise<string | undefined> {
  if (missing.length < LEAST_PAIRS) return undefined;
  const keys = missing.slice(0, SAMPLES.whole).map(({ key }) => key);
  const spellingsOf = (key: string) =>
    [
      `/${key}`,
      `${bucket}/${key}`,
      `/${bucket}/${key}`,
      `s3://${bucket}/${key}`,
      formEncode(key),
      encodeURI(key),
    ].filter((each) => each !== key);
  const found = await source.rowsOf(keys.flatMap(spellingsOf));
  const slips = keys.flatMap((object) => {
    const row = spellingsOf(object).find((each) => found.has(each));
    const cause = row && respellingsOf(row, bucket).find(({ key }) => key === object)?.cause;
    return row && cause ? { row, object, cause } : [];
  });
  return slips[0] && slips.length > keys.length / 2
    ? `the rows of new objects do not fit bucket ${bucket}. ${beside(slips[0])}`
    : undefined;
}
