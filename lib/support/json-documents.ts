import { describeError, UsageError } from './errors.js';
import { JsonCursor, MAX_DEPTH, TOO_DEEP, tryParseJson } from './json.js';

/** A parsed JSON value, or a problem, with the line where it starts. */
type Document = { line: number } & ({ value: unknown } | { problem: string });

const MAX_DOCUMENT_CHARACTERS = 64 * 2 ** 20;
/** A comment or a Markdown fence between documents, which can hold no event. */
const REMARK = /^(#|\/\/|```)[^{]*$/;
/** Files that were joined together have a BOM in the middle. */
const BETWEEN = ' \t\n,\uFEFF';
/** A line that may be one whole object, and has too few brackets to be too deep. */
const SHALLOW_LINE = new RegExp(String.raw`(?:[{[][^{[\n]*){1,${MAX_DEPTH}}(?<=})(?=\n)`, 'y');

/** A fast path for the usual input, one message per line. Tracking brackets would take four times as long as parsing. */
function wholeLineAt(chunk: string, at: number): { value: unknown; length: number } | undefined {
  SHALLOW_LINE.lastIndex = at;
  const [text] = SHALLOW_LINE.exec(chunk) ?? [];
  const parsed = text && tryParseJson(text);
  return parsed ? { value: parsed.value, length: text.length } : undefined;
}

/** Describes a syntax error. For a document of several lines it names a line, since the start may be far from the error. */
function faultOf(text: string, first: number, last: number): string {
  if (!text.trimEnd().includes('\n')) return 'it is not valid JSON';
  try {
    JSON.parse(text);
  } catch (error) {
    const position = Number(/at position (\d+)/.exec(describeError(error))?.[1]);
    let line = first;
    for (let at = 0; at < position; at++) if (text[at] === '\n') line++;
    if (position >= 0) return `it is not valid JSON from line ${line} on`;
  }
  return `it is not valid JSON: look for a stray comma or a bare word up to line ${last}`;
}

/** Recovers the lines inside a broken document that are complete JSON objects on their own. */
function* swallowedBy(text: string, first: number): Generator<Document> {
  for (let line = first + 1, at = text.indexOf('\n') + 1; at > 0; line++) {
    const next = text.indexOf('\n', at) + 1;
    const alone = text[at] === '{' && tryParseJson(text.slice(at, next || undefined));
    if (alone) yield { line, ...alone };
    at = next;
  }
}

interface Open {
  line: number;
  /** The document's text from earlier chunks. Undefined once the document is refused, and is only read to find its end. */
  text: string | undefined;
  /** Absent for text that starts with no bracket, which ends with its line. */
  cursor: JsonCursor | undefined;
  /** The document's last character so far, ignoring white space. */
  last: string;
}

/** Reads JSON Lines, documents that span lines, documents that share one, or any mix. Lines end in LF. */
class Splitter {
  #line = 1;
  #atLineStart = true;
  #open: Open | undefined;

  *take(chunk: string): Generator<Document> {
    let start = 0;
    for (let at = 0; at < chunk.length; at++) {
      const character = chunk.charAt(at);
      if (this.#atLineStart && character === '{' && this.#isCutShort()) yield* this.end(chunk.slice(start, at));
      const whole = this.#atLineStart && !this.#open && wholeLineAt(chunk, at);
      if (whole) {
        yield { line: this.#line++, value: whole.value };
        at += whole.length;
        continue;
      }
      if (!this.#open && !BETWEEN.includes(character)) {
        const cursor = character === '{' || character === '[' ? new JsonCursor() : undefined;
        this.#open = { line: this.#line, text: '', cursor, last: '' };
        start = at;
      }
      const open = this.#open;
      if (open) {
        const { cursor } = open;
        cursor?.step(character);
        if (character > ' ') open.last = character;
        if (cursor ? cursor.depth === 0 : character === '\n') yield* this.end(chunk.slice(start, at + 1));
        else if (cursor && cursor.depth > MAX_DEPTH && open.text !== undefined) {
          yield { line: open.line, problem: TOO_DEEP };
          yield* swallowedBy(open.text + chunk.slice(start, at), open.line);
          open.text = undefined;
        }
      }
      this.#atLineStart = character === '\n';
      if (this.#atLineStart) this.#line++;
    }
    if (this.#open?.text === undefined) return;
    this.#open.text += chunk.slice(start);
    if (this.#open.text.length > MAX_DOCUMENT_CHARACTERS) {
      throw new UsageError(
        `the JSON document at line ${this.#open.line} is over the limit of 64 MiB: write one message a line (JSON Lines)`,
      );
    }
  }

  /** Whether the open document cannot continue with a value. A line that starts with `{` then begins a new document. */
  #isCutShort(): boolean {
    return this.#open !== undefined && (this.#open.text === undefined || !'[,:'.includes(this.#open.last));
  }

  *end(rest = ''): Generator<Document> {
    const open = this.#open;
    this.#open = undefined;
    if (open?.text === undefined) return;
    const { line, cursor } = open;
    const text = open.text + rest;
    if (!cursor && REMARK.test(text)) return;
    const whole = tryParseJson(text);
    if (whole) return yield { line, ...whole };
    yield { line, problem: faultOf(text, line, this.#line) };
    yield* swallowedBy(text, line);
  }
}

/** Yields the JSON values in a text, each as soon as it ends. A broken value is reported, and the rest are still read. */
export async function* readDocuments(chunks: AsyncIterable<string> | Iterable<string>): AsyncGenerator<Document[]> {
  const splitter = new Splitter();
  let afterCarriageReturn = false;
  for await (const chunk of chunks) {
    yield [...splitter.take((afterCarriageReturn ? chunk.replace(/^\n/, '') : chunk).replace(/\r\n?/g, '\n'))];
    afterCarriageReturn = chunk === '' ? afterCarriageReturn : chunk.endsWith('\r');
  }
  yield [...splitter.end()];
}
