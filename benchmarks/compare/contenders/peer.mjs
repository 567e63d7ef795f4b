// Times the peer through its public API. One JSON request a line in, one reply a line out.
import {createInterface} from 'node:readline';
import {createMutationContext} from '@etherfold/state-store';
import {LOWER, VersionedStateStore} from '@etherfold/state-store-sqlite';
import {drivers} from './peer_drivers.mjs';

// As large as SQLite allows: the defaults are meant for hosted databases.
const BOUNDS = {maxStatementsPerBatch: 1e7, maxBytesPerBatch: 1e10, maxRowsPerStatement: 32_000};

let driver, tables, pragmas, pageSize, path, connection, withStatistics, store;
const chosenWays = new Map();

const named = (names, values) => Object.fromEntries(values.map((value, i) => [names[i], value]));
const idOf = (table, key) => named(table.ids, key.map(String));

function text(table, row) {
  return row ? table.columns.map((column) => String(row[column])) : null;
}

function update([number, hash, timestamp, writes]) {
  const mutations = writes.map(([entity, key, fields]) => {
    const table = tables[entity];
    const id = idOf(table, key);
    if (!fields) return {type: 'delete', entity, id};
    const values = fields.map((value, i) => (table.types[i] === 'text' ? String(value) : value));
    return {type: 'upsert', entity, id, values: named(table.fields, values)};
  });
  return {block: {number, hash, timestamp}, mutations};
}

// A handler's input: each mutation with the amount that it adds, and a key for a caller's cache.
function changes(block) {
  const parsed = update(block);
  for (const mutation of parsed.mutations) {
    const {entity, id, values} = mutation;
    mutation.change = values && ('amount' in values ? BigInt(values.amount) : values.score);
    mutation.cacheKey = [entity, ...Object.values(id)].join();
  }
  return parsed;
}

function added(row, {values, change}) {
  if (typeof change === 'bigint') return {amount: String((row ? BigInt(row.amount) : 0n) + change)};
  return {...values, score: (row ? row.score : 0) + change};
}

async function timed(work) {
  const start = performance.now();
  await work();
  return (performance.now() - start) / 1000;
}

// A way takes a probe and returns the call to time, with its arguments already built.
const getCurrent = (store, table, [entity, key]) => {
  const id = idOf(table, key);
  return () => store.getCurrent(entity, id);
};

const getAsOf = (store, table, [entity, key, at]) => {
  const id = idOf(table, key);
  return () => store.getAsOf(entity, id, at);
};

// Limits are written into the SQL, because recent SQLite plans again for each bound one.
const seekBackwards = (store, table, [entity, key, at]) => {
  const where = table.ids.map((column) => `"${column}" = ?`).join(' AND ');
  const options = {where, args: key.map(String), orderBy: `${LOWER} DESC LIMIT 1`};
  return async () => (await store.queryAsOf(entity, at, options))[0];
};

const getEach = (store, table, [entity, keys]) => {
  const ids = keys.map((key) => idOf(table, key));
  return async () => {
    const rows = [];
    for (const id of ids) rows.push(await store.getCurrent(entity, id));
    return rows;
  };
};

const queryIn = (store, table, [entity, keys]) => {
  const [first, ...others] = table.ids;
  const marks = keys.map(() => `(${table.ids.map(() => '?')})`);
  const where = `(${table.order}) IN (SELECT * FROM (VALUES ${marks}))`;
  const options = {where, args: keys.flat().map(String)};
  const wanted = keys.map((key) => key.join());
  const keyOf = others.length ? (row) => table.ids.map((c) => row[c]).join() : (row) => row[first];
  return async () => {
    const found = new Map();
    for (const row of await store.queryCurrent(entity, options)) found.set(keyOf(row), row);
    return wanted.map((key) => found.get(key));
  };
};

// The hint steers SQLite to the index on the id; without it, it sorts every live row.
const queryPage = (store, table, [entity, prefix, after, at]) => {
  const where = `likelihood("${table.ids[0]}" ${after ? '>' : '='} ?, 0.000001)`;
  const orderBy = `${table.order} LIMIT ${pageSize}`;
  const options = {where, args: (after ?? prefix).map(String), orderBy};
  if (at === null) return () => store.queryCurrent(entity, options);
  return () => store.queryAsOf(entity, at, options);
};

// The peer's listing needs a prefix and has no `after`, so other pages go through its SQL tier.
const listPage = (store, table, probe) => {
  const [entity, prefix, after, at] = probe;
  if (after) return queryPage(store, table, probe);
  const id = idOf(table, prefix);
  if (at === null) return async () => (await store.listCurrent(entity, id, pageSize)).rows;
  return async () => (await store.listAsOf(entity, id, at, pageSize)).rows;
};

const WAYS = {
  get_current: {getCurrent},
  get_many: {'getCurrent for each key': getEach, 'a query with IN': queryIn},
  as_of_uniform: {getAsOf},
  as_of_zipf: {getAsOf},
  as_of_zipf_tuned: {'queryAsOf, newest first': seekBackwards},
  page_current: {'a query': queryPage, 'a listing where it can': listPage},
  page_as_of: {'a query': queryPage, 'a listing where it can': listPage},
};

async function answer({way, analysed}, probes) {
  const reader = analysed ? await storeWithStatistics() : store;
  const calls = probes.map((probe) => way(reader, tables[probe[0]], probe));
  const answers = [];
  const seconds = await timed(async () => {
    for (const call of calls) answers.push(await call());
  });
  return {seconds, answers};
}

async function fastest(ways, probes) {
  const entries = Object.entries(ways);
  if (entries.length === 1) return {name: entries[0][0], way: entries[0][1]};
  let racing = entries.flatMap(([name, way]) => [
    {name, way},
    {name: `${name}, after ANALYZE`, way, analysed: true},
  ]);
  // Short heats first, which drop the ways that read a whole table.
  for (const count of [2, 2, 20, 20, 20, 20, 20]) {
    for (const each of racing) each.seconds = (await answer(each, probes.slice(0, count))).seconds;
    racing.sort((a, b) => a.seconds - b.seconds);
    racing = racing.filter((each) => each.seconds < 5 * racing[0].seconds + 0.01);
    for (const each of racing) each.best = count > 2 ? Math.min(each.best, each.seconds) : Infinity;
  }
  return racing.sort((a, b) => a.best - b.best)[0];
}

async function connect(options) {
  const {remote, close} = drivers[driver](path);
  const query = async (sql) => (await remote.prepare(sql).all()).results;
  for (const pragma of pragmas) await query(`PRAGMA ${pragma}`);
  const entities = Object.entries(tables).map(([name, {ids, fields, types}]) => ({
    name,
    id: ids,
    fields: named(fields, types),
  }));
  const store = new VersionedStateStore(remote, entities, {bounds: BOUNDS, ...options});
  return {store, query, close};
}

// ANALYZE speeds up some of the peer's set reads and slows its point reads. So that it gets the
// best of both, a second connection loads the statistics, and they are then erased from the file.
async function storeWithStatistics() {
  if (!withStatistics) {
    withStatistics = await connect({});
    const {query} = withStatistics;
    await query('ANALYZE');
    const made = await query("SELECT name FROM sqlite_master WHERE name LIKE 'sqlite_stat_'");
    for (const {name} of made) await query(`DELETE FROM ${name}`);
  }
  return withStatistics.store;
}

const commands = {
  configure(...settings) {
    let declared;
    [driver, declared, pragmas, pageSize] = settings;
    tables = {};
    for (const {name, id, fields} of declared) {
      const ids = Object.keys(id);
      tables[name] = {
        ids,
        fields: Object.keys(fields),
        // Decimal text is the peer's documented form for a 256-bit integer.
        types: Object.values(fields).map((kind) => (kind === 'int' ? 'integer' : 'text')),
        columns: [...ids, ...Object.keys(fields)],
        order: ids.map((column) => `"${column}"`).join(),
      };
    }
  },

  async open(file, options) {
    path = file;
    connection = await connect(options);
    store = connection.store;
    await store.migrate();
    const [{version}] = await connection.query('SELECT sqlite_version() AS version');
    return `Node ${process.versions.node}, SQLite ${version}`;
  },

  async close() {
    if (!connection) return;
    withStatistics?.close();
    await connection.query('PRAGMA wal_checkpoint(TRUNCATE)');
    connection.close();
    connection = withStatistics = undefined;
  },

  backfill(blocks) {
    const updates = blocks.map(update);
    return timed(() => store.applyBlocks(updates));
  },

  applyEach(blocks) {
    const updates = blocks.map(update);
    return timed(async () => {
      for (const {block, mutations} of updates) await store.applyBlock(block, mutations);
    });
  },

  // The peer's handler API. It reads only what is committed, so each block is a commit.
  replay(blocks) {
    const stream = blocks.map(changes);
    return timed(async () => {
      for (const {block, mutations: input} of stream) {
        const {state, mutations} = createMutationContext(store);
        for (const each of input) {
          const {entity, id} = each;
          if (each.values) state.set(entity, id, added(await state.get(entity, id), each));
          else state.delete(entity, id);
        }
        await store.applyBlock(block, mutations());
      }
    });
  },

  // A caller who gives up that API, keeps all state in a Map and commits once.
  replayTuned(blocks) {
    const stream = blocks.map(changes);
    return timed(() => {
      const rows = new Map();
      const updates = stream.map(({block, mutations: input}) => {
        const writes = new Map();
        for (const each of input) {
          const {type, entity, id, cacheKey} = each;
          const values = each.values && added(rows.get(cacheKey), each);
          rows.set(cacheKey, values);
          writes.set(cacheKey, {type, entity, id, values});
        }
        return {block, mutations: [...writes.values()]};
      });
      return store.applyBlocks(updates);
    });
  },

  async read(operation, probes) {
    const ways = WAYS[operation];
    if (!chosenWays.has(operation)) chosenWays.set(operation, await fastest(ways, probes));
    const chosen = chosenWays.get(operation);
    const {seconds, answers} = await answer(chosen, probes);
    const texts = answers.map((found, i) => {
      const table = tables[probes[i][0]];
      return Array.isArray(found) ? found.map((row) => text(table, row)) : text(table, found);
    });
    return [seconds, texts, chosen.name];
  },

  revert: (height) => timed(() => store.revertTo(height)),

  async prune() {
    let report;
    const seconds = await timed(async () => (report = await store.prune()));
    return [seconds, report.versionsDeleted];
  },
};

for await (const line of createInterface({input: process.stdin})) {
  const [command, ...args] = JSON.parse(line);
  process.stdout.write(JSON.stringify((await commands[command](...args)) ?? null) + '\n');
}
