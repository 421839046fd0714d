import { dirname } from 'node:path';
import { uniqueName } from './aws.js';
import { runProgram, startServer } from './process.js';
import { findProgram } from './programs.js';

export type Kafka = Awaited<ReturnType<typeof startKafka>>;

/** librdkafka's mock cluster, inside a kcat. MinIO cannot publish to that of Debian's older library. */
export async function startKafka() {
  const kcat = await findProgram('kcat');
  const env = { LD_LIBRARY_PATH: dirname(await findProgram('librdkafka.so.1')) };
  const args = [
    '-C',
    '-b',
    '127.0.0.1:1',
    '-t',
    'idle',
    '-X',
    'test.mock.num.brokers=1',
    '-X',
    'allow.auto.create.topics=true',
  ];
  const address = /replaced with 127\.0\.0\.1:(\d+)/;
  const server = await startServer(kcat, args, { env, readyOutput: address });
  const port = Number(address.exec(server.output())?.[1]);
  const run = (words: string[], stdin?: string) =>
    runProgram(kcat, ['-b', `127.0.0.1:${port}`, ...words], { env, stdin });

  return {
    port,
    /** It has four partitions. */
    async createTopic() {
      const name = uniqueName('topic');
      await run(['-L', '-t', name, '-X', 'allow.auto.create.topics=true']);
      return {
        name,
        publish: (lines: string[], ...more: string[]) => run(['-P', '-t', name, ...more], lines.join('\n')),
        /** All that it keeps, by time. */
        async messages() {
          const lines = (await run(['-C', '-t', name, '-e', '-J', '-X', 'fetch.wait.max.ms=10'])).split('\n');
          return lines
            .flatMap((line) => (line ? JSON.parse(line) : []))
            .sort((a, b) => a.ts - b.ts)
            .map(({ payload, key, partition, headers }) => ({ body: payload, key, partition, headers }));
        },
      };
    },
    stop: () => server.kill(),
  };
}
