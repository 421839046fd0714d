import { canBeKey, formDecode, isStorable, MAX_KEY_BYTES } from '../model/keys.js';
import { UsageError } from '../support/errors.js';
import { fieldsOf } from '../support/json.js';
import { readDocuments } from '../support/json-documents.js';
import { count, fromPrintable, withoutFormulaGuard } from '../support/text.js';
import { inputName, readLimited } from '../support/text-file.js';
import {
  batchManifest,
  columnsOf,
  describeTable,
  detailsIn,
  type Entry,
  findTable,
  HEADER_LINES,
  keyIn,
  rowsOf,
} from './key-table.js';

const MAX_MEBIBYTES = 32;
/** Each key costs a request or two, so beyond this a listing is quicker. */
const MAX_KEYS = 500_000;
const MAX_LINE_CHARACTERS = 2 ** 20;
const PEEKED_CHARACTERS = 4096;
/** Comments, or a Markdown fence. */
const REMARKS = /^(\s*(#|\/\/|```)[^\n{]*\n)+/;
/** A key may start with a bracket too, as in "[draft] a.txt". */
const STARTS_AS_JSON = /^\s*(\[[\s[]*["{]|\{\s*"|\[\s*\]\s*$)/;

export const KEY_LIST_FORMS =
  'give one key or s3://bucket/key a line, a CSV with a key column, a JSON array of keys or of objects with a key, or JSON Lines';

export interface KeyListOptions {
  /** A name, or a number from 1. */
  column?: string | undefined;
  /** The keys are URL-encoded, as they are in events and inventories. */
  encoded?: boolean | undefined;
}

interface Reading {
  entries: AsyncIterable<Entry>;
  /** How the file was read, for the user to check. */
  form: string;
}

export const unquoted = (text: string) =>
  text.trim().replace(/^"(.*)"$/s, (_all, inner: string) => inner.replaceAll('""', '"'));

/** The key that a user's text names, bare or as `s3://bucket/key`. */
export function keyOf({ text, place, bucket: stated }: Entry, bucket: string, encoded = false): string {
  const uri = text.trimStart().startsWith('"') ? unquoted(text) : text.trimStart();
  const [, inUri, spelt = text] = /^s3:\/\/([^/]+)\/?(.*)/is.exec(uri) ?? [];
  const other = [inUri, stated].find((name) => name && name !== bucket)?.slice(0, 100);
  if (other)
    throw new UsageError(`${place} is of bucket ${other}, but the pipeline is of bucket ${bucket}: leave it out`);
  const key = encoded ? formDecode(spelt) : spelt;
  if (key === undefined) throw new UsageError(`${place} is not URL-encoded: mend it, or leave out --keys-encoded`);
  if (key === '' || !canBeKey(key)) {
    throw new UsageError(
      `${place} is no key, which is text of 1 to ${MAX_KEY_BYTES} bytes: give one key a line, or one for each --key`,
    );
  }
  return key;
}

/** Reads a stream's first items until `isEnough`. Returns them, and a stream of all items that includes them. */
async function peek<Item>(source: AsyncGenerator<Item>, isEnough: (first: Item[]) => boolean) {
  const first: Item[] = [];
  while (!isEnough(first)) {
    const next = await source.next();
    if (next.done) break;
    first.push(next.value);
  }
  async function* all() {
    yield* first;
    yield* source;
  }
  return { first, all: all() };
}

function elementOf(element: unknown, place: string, column: string | undefined): Entry {
  if (typeof element === 'string' && column === undefined) return { text: element, place };
  const fields = fieldsOf(element);
  const names = Object.keys(fields);
  const row = Object.values(fields).map((value) =>
    typeof value === 'string' || typeof value === 'number' ? String(value) : '',
  );
  const columns = columnsOf(names, column);
  const text = keyIn(row, columns, place);
  // rclone writes a folder without its slash.
  if (text)
    return {
      text: fields.IsDir === true ? `${text}/` : text,
      bucket: row[columns.bucket],
      details: detailsIn(names)(row),
      place,
    };
  throw new UsageError(
    `${place} has no ${column === undefined ? 'key' : `field ${JSON.stringify(column)}`}: ` +
      'give strings, or objects with a key or a path. --key-column names any other field',
  );
}

/** A document is one entry, an array of them, or a listing as `aws s3api` prints it. */
async function* jsonEntries(
  chunks: AsyncIterable<string>,
  path: string,
  column: string | undefined,
): AsyncGenerator<Entry> {
  for await (const documents of readDocuments(chunks)) {
    for (const document of documents) {
      const place = `${path}, line ${document.line}`;
      if ('problem' in document)
        throw new UsageError(`${place} cannot be read, as ${document.problem}: ${KEY_LIST_FORMS}`);
      const { Contents, Versions } = fieldsOf(document.value);
      const list = Contents ?? Versions ?? document.value;
      if (!Array.isArray(list)) yield elementOf(list, place, column);
      else for (const [at, element] of list.entries()) yield elementOf(element, `${path}, element ${at + 1}`, column);
    }
  }
}

async function* linesOf(chunks: AsyncIterable<string>, path: string): AsyncGenerator<string[]> {
  let rest = '';
  let number = 0;
  const cleaned = (lines: string[]) =>
    lines.map((line) => {
      if (line.length > MAX_LINE_CHARACTERS)
        throw new UsageError(`${path}, line ${number + 1} is over the limit of 1 MiB: ${KEY_LIST_FORMS}`);
      number++;
      return line.replace(/^\uFEFF/, '');
    });
  for await (const chunk of chunks) {
    // Line ends that were converted twice are CR CR LF. A line end that is split between chunks waits for the next chunk.
    const lines = (rest + chunk).split(/\r{0,2}\n|\r(?!\r?$)/);
    rest = (lines.at(-1) as string).length > MAX_LINE_CHARACTERS ? '' : (lines.pop() as string);
    yield cleaned(lines);
  }
  if (rest) yield cleaned([rest.replace(/\r+$/, '')]);
}

async function* wholeLines(lines: AsyncIterable<string[]>, skipped: number, path: string): AsyncGenerator<Entry> {
  let number = 0;
  for await (const some of lines)
    for (const text of some) if (++number > skipped) yield { text, place: `${path}, line ${number}` };
}

async function* withoutBlanks(entries: AsyncIterable<Entry>): AsyncGenerator<Entry> {
  for await (const entry of entries) if (unquoted(entry.text) !== '') yield entry;
}

/**
 * The entries of a user's list (`-` is standard input), in constant memory. `bucket` is used only to recognize an S3
 * Batch Operations manifest.
 */
export async function openKeyList(
  path: string,
  bucket: string,
  { column, encoded }: KeyListOptions,
  maxMebibytes: number,
): Promise<Reading> {
  const name = inputName(path);
  const text = await peek(readLimited(path, maxMebibytes), (chunks) => chunks.join('').length > PEEKED_CHARACTERS);
  if (STARTS_AS_JSON.test(text.first.join('').replace(REMARKS, '')))
    return { entries: jsonEntries(text.all, name, column), form: 'JSON' };
  const { first, all } = await peek(linesOf(text.all, name), (some) => some.flat().length >= HEADER_LINES);
  const top = first.flat();
  const manifest = encoded && (column ?? '2') === '2' ? batchManifest(top, bucket) : undefined;
  const table = manifest ?? findTable(top, column, name);
  const entries =
    table && table.names.length > 1 ? rowsOf(table, all, name) : wholeLines(all, (table?.index ?? -1) + 1, name);
  return { entries: withoutBlanks(entries), form: table ? describeTable(table) : 'one key a line' };
}

/** The keys of a user's list, without repeats, in its order. */
export async function readKeyList(
  path: string,
  bucket: string,
  options: KeyListOptions = {},
): Promise<{ keys: string[]; form: string }> {
  const { entries, form } = await openKeyList(path, bucket, options, MAX_MEBIBYTES);
  const keys = new Set<string>();
  const name = inputName(path);
  let read = 0;
  for await (const entry of entries) {
    if (++read > MAX_KEYS)
      throw new UsageError(
        `${name} has more than ${count(MAX_KEYS, 'key')}: split it, or give a window or a prefix instead`,
      );
    keys.add(keyOf(entry, bucket, options.encoded));
  }
  if (read === 0) throw new UsageError(`${name} holds no key: ${KEY_LIST_FORMS}`);
  return { keys: [...keys], form };
}

/**
 * The keys that a text may mean, to be tried in turn: as it is, since a key can hold spaces and quotes; without what
 * editors and `gaps --csv` add; and with accents composed the other way, as macOS does.
 */
export function readingsOf(text: string): string[] {
  const plain = fromPrintable(withoutFormulaGuard(unquoted(text)));
  const readings = [text, text.trim(), unquoted(text), plain, plain.normalize('NFC'), plain.normalize('NFD')];
  return [...new Set(readings)].filter((reading) => reading !== '' && isStorable(reading));
}
