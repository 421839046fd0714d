import { isPattern } from '../lib/config/patterns.js';
import { withDatabase } from '../lib/db/database.js';
import { migrate as applyMigrations } from '../lib/db/migrations.js';
import { registerAll } from '../lib/pipelines/register.js';
import { type CommonOptions, configOf } from './cli/context.js';
import { printResult } from './cli/output.js';

export default async function migrate(options: CommonOptions): Promise<void> {
  const config = await configOf(options);
  await withDatabase(config, async (db) => {
    const applied = await applyMigrations(db);
    await registerAll(db, config);
    const pipelines = config.pipelines.map(({ name }) => name);
    printResult(options, { applied, pipelines }, [
      ...applied.map((file) => `applied ${file}`),
      'the schema is up to date',
      ...config.pipelines.map((each) => `${isPattern(each) ? 'pattern' : 'pipeline'} ${each.name} is registered`),
    ]);
  });
}
