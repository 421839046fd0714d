import { pipeline } from 'node:stream';
import { CsvError, parse } from 'csv-parse';
import { type Detail, detailNamed } from '../model/rows.js';
import { describeError, UsageError } from '../support/errors.js';

// Where the keys are in a list that has columns: a CSV, or JSON objects.

/** A header is looked for among this many lines. */
export const HEADER_LINES = 30;
const DELIMITERS = [',', ';', '\t', '|'];
/** `$path` is Athena's. */
const KEY_COLUMN = /^(((s3|object|file)[ _-]?)?keys?|\$path)$/i;
/** In a list without columns, these header names could just as well be keys. */
const NAME_COLUMN = /^(object|(object|file)?[ _-]?name|file)$/i;
const PATH_COLUMN = /^((object|file)?[ _-]?path|s3[ _-]?ur[il])$/i;
const BUCKET_COLUMN = /^bucket([ _-]?name)?$/i;
/** A path on a disk, or a URL of another kind. */
const FOREIGN_PATH = /^(\/|[a-z]:\\|(?!s3:)\w+:\/\/)/i;

export interface Entry {
  text: string;
  bucket?: string | undefined;
  /** The cells that say more of the object, for each such column that the list has. */
  details?: Partial<Record<Detail, string>>;
  /** For errors, such as "keys.csv, line 3". */
  place: string;
}

interface Table {
  /** The header's line, from 0; -1 when there is none. */
  index: number;
  delimiter: string;
  names: string[];
  columns: Columns;
}

/** Each field is a column's index from 0, or -1 if there is no such column. */
interface Columns {
  key: number;
  bucket: number;
  /** The column of whole paths, if `key` is a column of file names, which may lack their folder. */
  path: number;
}

const isNumber = (wanted: string) => /^\d+$/.test(wanted);

/** `wanted` is a name, or a number from 1. */
export function columnsOf(names: readonly string[], wanted?: string): Columns {
  const find = (pattern: RegExp) => names.findIndex((name) => pattern.test(name));
  const columns = { key: find(KEY_COLUMN), bucket: find(BUCKET_COLUMN), path: -1 };
  if (wanted !== undefined && isNumber(wanted))
    return { ...columns, key: Number(wanted) <= names.length ? Number(wanted) - 1 : -1 };
  if (wanted !== undefined)
    return { ...columns, key: names.findIndex((name) => name.toLowerCase() === wanted.toLowerCase()) };
  if (columns.key >= 0) return columns;
  const name = find(NAME_COLUMN);
  const path = find(PATH_COLUMN);
  return name >= 0 && (path < 0 || name < path) ? { ...columns, key: name, path } : { ...columns, key: path };
}

/** Gives a function that picks a row's details. */
export function detailsIn(names: readonly string[]): (row: readonly string[]) => Entry['details'] {
  const places = names.flatMap((name, at) => {
    const detail = detailNamed(name);
    return detail ? [[detail, at] as const] : [];
  });
  return (row) => Object.fromEntries(places.map(([detail, at]) => [detail, row[at] ?? '']));
}

/** Picks a row's key. A bare name that its path does not end in is refused, since it may be another object's key. */
export function keyIn(row: readonly string[], columns: Columns, place: string): string {
  const [name = '', path = ''] = [row[columns.key], row[columns.path]];
  if (path === '' || name === '' || FOREIGN_PATH.test(path)) return name;
  if (path === name || path.endsWith(`/${name}`)) return path;
  if (name.includes('/')) return name;
  throw new UsageError(`${place} has a path that does not end in its name: say which is the key with --key-column`);
}

const cellsOf = (line: string, delimiter: string) =>
  line.split(delimiter).map((cell) =>
    cell
      .trim()
      .replace(/^(["'])(.*)\1$/, '$2')
      .trim(),
  );

export const looksLikeKey = (line: string) =>
  /^\s*"?s3:\/\/|^[^\s,;/]*\/[^\s,;]*$|^[^#:]*\.[a-z]\w{0,7}"?\s*$/i.test(line);
const looksLikeProse = (line: string) => /^\s*$|^"?(#|sep=)|\S \S/.test(line);

/**
 * Lines above a header are dropped as a title, so in doubt no header is assumed. A header that is mistaken for a key is
 * at least reported.
 */
function findHeader(lines: string[], named?: string): Table | undefined {
  const top = lines.slice(0, HEADER_LINES);
  for (const mustSayKey of named ? [false] : [true, false]) {
    for (const [index, line] of top.entries()) {
      if (!named && looksLikeKey(line)) break;
      for (const delimiter of DELIMITERS) {
        const names = cellsOf(line, delimiter);
        const columns = columnsOf(names, named);
        if (columns.key < 0 || (mustSayKey && !KEY_COLUMN.test(names[columns.key] ?? ''))) continue;
        if (names.length > 1 || named || (mustSayKey && top.slice(0, index).every(looksLikeProse)))
          return { index, delimiter, names, columns };
      }
    }
  }
  return undefined;
}

function withoutHeader(lines: string[], number: string): Table {
  const top = lines.slice(0, HEADER_LINES).filter((line) => line.trim() !== '');
  const fits = (delimiter: string) =>
    top.every((line) => cellsOf(line, delimiter).length >= Math.max(2, Number(number)));
  // Tab is tried first, because a key may well contain a comma but hardly ever a tab.
  const delimiter = ['\t', ...DELIMITERS].find(fits);
  const names = delimiter ? cellsOf(top[0] ?? '', delimiter).map(() => '') : [''];
  return { index: -1, delimiter: delimiter ?? ',', names, columns: columnsOf(names, number) };
}

/** Undefined for a list of one key a line. */
export function findTable(lines: string[], wanted: string | undefined, path: string): Table | undefined {
  if (wanted === undefined) return findHeader(lines);
  const found = isNumber(wanted) ? (findHeader(lines) ?? withoutHeader(lines, wanted)) : findHeader(lines, wanted);
  const table = found && { ...found, columns: columnsOf(found.names, wanted) };
  if (table && table.columns.key >= 0) return table;
  throw new UsageError(
    `${path} has no column ${isNumber(wanted) ? wanted : JSON.stringify(wanted)}: ` +
      'give --key-column a name from its header, or a number from 1',
  );
}

/**
 * A manifest of S3 Batch Operations has no header. Its keys are encoded and contain no comma, so it is recognized by the
 * bucket's name in the first cell.
 */
export function batchManifest([first]: string[], bucket: string): Table | undefined {
  const cells = cellsOf(first ?? '', ',');
  if (cells.length < 2 || cells[0] !== bucket) return undefined;
  return { index: -1, delimiter: ',', names: cells.map(() => ''), columns: { bucket: 0, key: 1, path: -1 } };
}

export function describeTable({ index, names, columns: { key, path } }: Table): string {
  if (index < 0) return `column ${key + 1}, with no header`;
  const which = path < 0 ? `column "${names[key]}"` : `columns "${names[key]}" and "${names[path]}"`;
  return `the ${which} below line ${index + 1}`;
}

/** `lines` are all of the file's, some at a time. */
export async function* rowsOf(
  { index, delimiter, names, columns }: Table,
  lines: AsyncIterable<string[]>,
  path: string,
): AsyncGenerator<Entry> {
  const detailsOf = detailsIn(names);
  function toEntry(row: string[], place: string): Entry | null {
    if (row.slice(names.length).some(Boolean)) {
      throw new UsageError(
        `${place} has more cells than the ${index < 0 ? 'first line' : 'header'}: quote any cell that holds "${delimiter}"`,
      );
    }
    if (index < 0 && !row[columns.key] && row.some(Boolean))
      throw new UsageError(`${place} has nothing in column ${columns.key + 1}: mend it, or leave it out`);
    // Joined exports repeat their header.
    if (row[columns.key] === names[columns.key]) return null;
    return { text: keyIn(row, columns, place), bucket: row[columns.bucket], details: detailsOf(row), place };
  }
  async function* body() {
    let number = 0;
    // Blank lines take the title's place, so that line numbers stay true.
    for await (const some of lines) yield some.map((line) => (number++ > index ? `${line}\n` : '\n')).join('');
  }
  const parser = parse({
    delimiter,
    record_delimiter: '\n',
    relax_column_count: true,
    relax_quotes: true,
    skip_empty_lines: true,
    trim: true,
    // A quote that is never closed would take in the rest of the file.
    max_record_size: 2 ** 21,
    // The parser's types allow only rows here, and it passes on anything.
    on_record: (row, context) => toEntry(row, `${path}, line ${context.lines}`) as string[] | null,
  });
  try {
    // A failure of either stage reaches the reader through the last.
    yield* pipeline(body, parser, () => {});
  } catch (error) {
    throw error instanceof CsvError ? new UsageError(`${path} is not valid CSV: ${describeError(error)}`) : error;
  }
}
