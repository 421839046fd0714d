import { compareKeys, formDecode, isStorable } from '../model/keys.js';
import { bareEtag, realVersionId, type Write } from '../model/types.js';
import type { Store } from './store.js';
import { StoreError } from './store-error.js';
import { textOf } from './xml.js';

export type Query = Record<string, string | undefined>;

export const PAGE_SIZE = 1000;

export function startAfter({ versioning }: Store, key: string | undefined): Query {
  return { [versioning === 'off' ? 'start-after' : 'key-marker']: key };
}

/** The XML of one listing page. It lists versions, unless the bucket has never had versioning. */
export async function requestListing(store: Store, query: Query): Promise<string> {
  await store.paceListing();
  const versioned = store.versioning !== 'off';
  const reply = await store.http.request({
    method: 'GET',
    path: `/${store.bucket}`,
    query: { ...(versioned ? { versions: '' } : { 'list-type': '2' }), 'encoding-type': 'url', ...query },
    action: versioned ? 's3:ListBucketVersions' : 's3:ListBucket',
  });
  return reply.body.toString();
}

export interface Listing {
  writes: Write[];
  /** The query that asks for the next page; absent on the last one. */
  next?: Record<string, string | undefined>;
}

function unreadable(problem: string): never {
  throw new StoreError(`the store's listing cannot be used: ${problem}`);
}

/** Some servers ignore the request to encode keys. */
const isEncoded = (xml: string) => xml.includes('<EncodingType>url<');

function keyDecoder(xml: string): (text: string) => string {
  if (!isEncoded(xml)) return (text) => text;
  return (text) => formDecode(text) ?? unreadable(`the key ${JSON.stringify(text)} is not UTF-8; rename that object`);
}

function parseEntry(element: string, xml: string, decode: (text: string) => string): Write {
  const key = decode(textOf(xml, 'Key') || unreadable('an entry has no key'));
  if (!isStorable(key)) unreadable(`Postgres cannot hold the key ${JSON.stringify(key)}; rename that object`);
  const writtenAt = Date.parse(textOf(xml, 'LastModified') ?? '');
  if (Number.isNaN(writtenAt)) unreadable(`${JSON.stringify(key)} has no modification time`);
  const isVersion = element !== 'Contents';
  const isMarker = element === 'DeleteMarker';
  return {
    key,
    versionId: isVersion ? realVersionId(textOf(xml, 'VersionId')) : '',
    kind: isMarker ? 'removed' : 'created',
    etag: isMarker ? '' : bareEtag(textOf(xml, 'ETag') ?? ''),
    writtenAt,
    current: !isVersion || textOf(xml, 'IsLatest') === 'true',
    size: Number(textOf(xml, 'Size') ?? 0),
  };
}

/** A fast path for an entry as MinIO and AWS write it, if its key needs no decoding. It takes a quarter of the time. */
const PLAIN_ENTRY =
  /<Contents><Key>([\w./=-]+)<\/Key><LastModified>([\d:.TZ-]+)<\/LastModified><ETag>(?:&#34;|&quot;)([\w-]+)(?:&#34;|&quot;)<\/ETag>(?:<Checksum\w+>\w+<\/Checksum\w+>)*<Size>(\d+)<\/Size><StorageClass>\w+<\/StorageClass><\/Contents>/y;

/** Appends the consecutive plain entries that start at `from` to `writes`, and returns the position where they end. */
function readPlainEntries(xml: string, from: number, writes: Write[]): number {
  for (let at = from; ; at = PLAIN_ENTRY.lastIndex) {
    PLAIN_ENTRY.lastIndex = at;
    const match = PLAIN_ENTRY.exec(xml) as [string, string, string, string, string] | null;
    const writtenAt = match ? Date.parse(match[2]) : Number.NaN;
    if (!match || Number.isNaN(writtenAt)) return at;
    writes.push({
      key: match[1],
      versionId: '',
      kind: 'created',
      etag: match[3],
      writtenAt,
      current: true,
      size: Number(match[4]),
    });
  }
}

function requireKeys(xml: string, expected: number): void {
  if ((xml.match(/<\/(?:\w+:)?Key>/g)?.length ?? 0) !== expected) unreadable('it has entries of an unknown form');
}

/**
 * Older Ceph encodes keys, but not the marker. If the raw and the decoded marker differ, the page's last key shows
 * which is meant. Failing that, the listing continues from a place early enough to skip no key in either case.
 */
function afterMarker(xml: string, marker: string, writes: Write[]): Query {
  const at = (key: string, version = textOf(xml, 'NextVersionIdMarker')) => ({
    'key-marker': key,
    'version-id-marker': version || undefined,
  });
  const decoded = (isEncoded(xml) && formDecode(marker)) || marker;
  if (decoded === marker) return at(marker);
  // Some servers put delete markers after all versions.
  const last = writes.toSorted((a, b) => compareKeys(a.key, b.key)).at(-1);
  if (last?.key === marker) return at(marker);
  // MinIO's marker is a key with a tag after it.
  if (last?.key === decoded || parseFolders(xml).includes(decoded) || decoded.includes('[minio_cache:'))
    return at(decoded);
  if (last) return at(last.key, last.versionId || 'null');
  return at(compareKeys(marker, decoded) < 0 ? marker : decoded);
}

function nextQuery(xml: string, writes: Write[]): Listing['next'] {
  const truncated = textOf(xml, 'IsTruncated')?.trim();
  if (truncated === 'false') return undefined;
  if (truncated !== 'true') unreadable('it does not say whether more follows');
  const token = textOf(xml, 'NextContinuationToken');
  if (token) return { 'continuation-token': token };
  const keyMarker = textOf(xml, 'NextKeyMarker') || unreadable('it says that more follows, but not where');
  return afterMarker(xml, keyMarker, writes);
}

/**
 * Reads a reply to ListObjectsV2 or ListObjectVersions. Parsing is most of a run's work, and a general XML parser is
 * several times slower. Whatever this does not understand is an error: a skipped entry would be a loss.
 */
export function parseListing(xml: string, onEntry?: (write: Write, entry: string) => void): Listing {
  if (!/<\/List\w+>$/.test(xml.trimEnd().slice(-40))) unreadable('it is cut short, or is no listing');
  const decode = keyDecoder(xml);
  const writes: Write[] = [];
  const opening = /<(Contents|Version|DeleteMarker)(?:\s[^<>]*)?>/g;
  let at = 0;
  for (let match = opening.exec(xml); match; match = opening.exec(xml)) {
    if (match.index > at) requireKeys(xml.slice(at, match.index), 0);
    at = onEntry ? match.index : readPlainEntries(xml, match.index, writes);
    if (at === match.index) {
      const element = match[1] as string;
      at = xml.indexOf(`</${element}>`, opening.lastIndex);
      if (at < 0) unreadable('an entry is not closed');
      const entry = xml.slice(opening.lastIndex, at);
      const write = parseEntry(element, entry, decode);
      requireKeys(entry, 1);
      writes.push(write);
      onEntry?.(write, entry);
      at += element.length + '</>'.length;
    }
    opening.lastIndex = at;
  }
  requireKeys(xml.slice(at), 0);
  const next = nextQuery(xml, writes);
  return next ? { writes, next } : { writes };
}

/** The folders in a reply to a listing with a delimiter. The keys of one that is misread are left to a full run. */
export function parseFolders(xml: string): string[] {
  const names = xml.split('<CommonPrefixes>').flatMap((part, index) => (index > 0 && textOf(part, 'Prefix')) || []);
  return (isEncoded(xml) ? names.map((name) => formDecode(name) ?? name) : names).filter(isStorable);
}
