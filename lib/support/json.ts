/** A notification is 6 levels deep. Far deeper JSON takes gigabytes to parse, and overflows the stack when written. */
export const MAX_DEPTH = 64;
export const TOO_DEEP = `it is nested more than ${MAX_DEPTH} levels deep, which is the limit`;

/** Follows the brackets of JSON text, so that it can be split and measured before it is parsed. */
export class JsonCursor {
  depth = 0;
  #inString = false;
  #escaped = false;

  step(character: string): void {
    if (this.#inString) {
      // A JSON string cannot span lines, so a line break means that the string was cut short.
      this.#inString = (this.#escaped || character !== '"') && character !== '\n';
      this.#escaped = !this.#escaped && character === '\\';
    } else if (character === '"') this.#inString = true;
    else if (character === '{' || character === '[') this.depth++;
    else if (character === '}' || character === ']') this.depth--;
  }
}

export function isTooDeep(text: string): boolean {
  const cursor = new JsonCursor();
  for (let at = 0; at < text.length && cursor.depth <= MAX_DEPTH; at++) cursor.step(text.charAt(at));
  return cursor.depth > MAX_DEPTH;
}

export function tryParseJson(text: string): { value: unknown } | undefined {
  try {
    return { value: JSON.parse(text) };
  } catch {
    return undefined;
  }
}

/** The value itself if it is an object, and otherwise an empty object. */
export const fieldsOf = (value: unknown) =>
  (typeof value === 'object' && value !== null ? value : {}) as Record<string, unknown>;
