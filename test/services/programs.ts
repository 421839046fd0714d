import { execFile } from 'node:child_process';
import { accessSync, constants, existsSync, readdirSync, realpathSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { promisify } from 'node:util';
import { INSTALLERS, installedPrefix, installFromCondaForge } from './conda.js';

/** The MinIO releases that conda-forge has, oldest first. */
export const MINIO_RELEASES = ['2023.08.23', '2024.02.06', '2024.12.18', '2025.01.20'] as const;

interface Source {
  conda?: string;
  /** More packages of conda-forge, which that one does not ask for. */
  alsoNeeds?: string[];
  debian?: string;
  /** What is installed when no version is asked for. */
  defaultVersion?: string;
  /** Tells the program from a namesake, or from a version too old to use, by its `--version`. */
  identity?: RegExp;
  /** Where it lies in a conda prefix, if not in `bin`. */
  folder?: string;
}

const SOURCES = {
  minio: { conda: 'minio-server', defaultVersion: '2025.01.20' },
  mc: { conda: 'minio-client', identity: /^mc version/ },
  // An ICU collation as a database's default needs Postgres 15.
  postgres: { conda: 'postgresql', debian: 'postgresql', identity: /\(PostgreSQL\) (1[5-9]|[2-9]\d)/ },
  rclone: { conda: 'rclone', debian: 'rclone' },
  garage: { conda: 'garage' },
  weed: { conda: 'seaweedfs' },
  radosgw: { debian: 'radosgw' },
  'radosgw-admin': { debian: 'ceph-common' },
  ceph: { debian: 'ceph-common' },
  'ceph-mon': { debian: 'ceph-mon' },
  monmaptool: { debian: 'ceph-base' },
  'ceph-osd': { debian: 'ceph-osd' },
  moto_server: { conda: 'moto', alsoNeeds: ['flask', 'flask-cors'] },
  'kube-apiserver': { conda: 'kubernetes-server' },
  kubectl: { conda: 'kubernetes-client' },
  helm: { conda: 'kubernetes-helm' },
  'docker-compose': { conda: 'docker-compose' },
  'systemd-analyze': { debian: 'systemd' },
  etcd: { conda: 'etcd', debian: 'etcd-server' },
  node: { conda: 'nodejs', defaultVersion: '24' },
  openssl: { conda: 'openssl', debian: 'openssl' },
  ip: { debian: 'iproute2' },
  unshare: { debian: 'util-linux' },
  nsenter: { debian: 'util-linux' },
  pgbouncer: { debian: 'pgbouncer' },
  prometheus: { debian: 'prometheus' },
  promtool: { debian: 'prometheus' },
  chromium: { debian: 'chromium' },
  'nats-server': { debian: 'nats-server' },
  'rabbitmq-server': { debian: 'rabbitmq-server' },
  epmd: { debian: 'rabbitmq-server' },
  kcat: { debian: 'kcat' },
  'librdkafka.so.1': { conda: 'librdkafka', defaultVersion: '2.14', folder: 'lib' },
} satisfies Record<string, Source>;

export type Program = keyof typeof SOURCES;

/**
 * The path of a program: from PATH when it is there in the version asked for, otherwise from conda-forge.
 * `version` is a dotted prefix, such as '2023.08.23' for MinIO or '24' for Node.
 */
export async function findProgram(name: Program, { version }: { version?: string } = {}): Promise<string> {
  const source: Source = SOURCES[name];
  if (!source) throw new Error(`Unknown program "${name}": choose one of ${Object.keys(SOURCES).join(', ')}.`);
  for (const path of candidates(name)) {
    if (await fits(path, source, version)) return path;
  }
  if (source.conda) {
    const wanted = version ?? source.defaultVersion;
    const spec = wanted ? `${source.conda}=${wanted}` : source.conda;
    const [installer] = INSTALLERS.flatMap(candidates);
    const prefix =
      installedPrefix(spec) ?? (installer && (await installFromCondaForge(installer, spec, source.alsoNeeds)));
    if (prefix) return join(prefix, source.folder ?? 'bin', name);
  }
  throw new Error(missing(name, source, version));
}

function candidates(name: string): string[] {
  const directories = (process.env.PATH ?? '').split(delimiter).filter(Boolean);
  // Debian keeps servers off an ordinary user's PATH.
  if (['pgbouncer', 'ip', 'nats-server'].includes(name)) directories.push('/usr/sbin');
  // Debian's wrapper on PATH would run it as the system's service, on the system's data.
  if (name === 'rabbitmq-server') directories.unshift('/usr/lib/rabbitmq/bin');
  if (name === 'postgres') directories.push(...debianPostgresDirectories());
  return directories
    .map((directory) => join(directory, name))
    .filter(isExecutable)
    .map((path) => (name === 'postgres' ? realpathSync(path) : path)); // initdb lies beside the real file
}

function debianPostgresDirectories(): string[] {
  const root = '/usr/lib/postgresql';
  const majors = existsSync(root) ? readdirSync(root) : [];
  return majors.sort((a, b) => Number(b) - Number(a)).map((major) => join(root, major, 'bin'));
}

function isExecutable(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return true;
  } catch {
    return false;
  }
}

async function fits(path: string, { identity }: Source, version?: string): Promise<boolean> {
  if (!identity && !version) return true;
  const { stdout } = await promisify(execFile)(path, ['--version']).catch(() => ({ stdout: '' }));
  if (identity && !identity.test(stdout)) return false;
  const found = stdout.match(/\d+([.-]\d+)+/)?.[0].replaceAll('-', '.');
  return !version || `${found}.`.startsWith(`${version}.`);
}

function missing(name: string, { conda, debian }: Source, version?: string): string {
  const remedies = [
    'put it on PATH',
    debian && `install Debian's package (apt-get install ${debian})`,
    conda && `install micromamba, mamba or conda, which will fetch ${conda} from conda-forge`,
  ];
  return `${version ? `${name} ${version}` : name} was not found: ${remedies.filter(Boolean).join(', or ')}.`;
}
