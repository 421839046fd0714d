const BASE_32 = '0123456789ABCDEFGHJKMNPQRSTVWXYZ';

export const dateFolder = (time: number) => new Date(time).toISOString().slice(0, 10).replaceAll('-', '/');
export const today = () => dateFolder(Date.now());

/** For each field of `prefix`, makes an id of a time. */
export const ID_MAKERS = {
  ulid: (time: number) =>
    `${[...time.toString(32).padStart(10, '0')].map((digit) => BASE_32[Number.parseInt(digit, 32)]).join('')}TSV4RRFFQ69G5FAV`,
  uuid7: (time: number) => `${time.toString(16).padStart(12, '0').replace(/^.{8}/, '$&-')}-7cc3-98c4-dc0c0c07398f`,
  unix: (time: number) => String(Math.floor(time / 1000)),
  unixms: (time: number) => String(time),
};
