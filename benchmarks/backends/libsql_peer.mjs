// Times the peer's backfill on a libSQL server. A JSON job in, its seconds and sampled rows out.
import {json} from 'node:stream/consumers';
import {VersionedStateStore} from '@etherfold/state-store-sqlite';

const {url, bounds, blocks, sample} = await json(process.stdin);

function encode(value) {
  if (value === null || value === undefined) return {type: 'null'};
  return {type: typeof value === 'string' ? 'text' : 'integer', value: String(value)};
}

const decode = ({type, value}) => (type === 'integer' ? Number(value) : (value ?? null));

// `@libsql/client` ends each request with a `close`, which tursodb refuses. This sends the same
// transaction without it.
async function batch(statements) {
  const steps = [{sql: 'BEGIN IMMEDIATE'}, ...statements, {sql: 'COMMIT'}].map(
    ({sql, args = []}, n) => ({
      condition: n ? {type: 'ok', step: n - 1} : null,
      stmt: {sql, args: args.map(encode)},
    }),
  );
  const body = JSON.stringify({requests: [{type: 'batch', batch: {steps}}]});
  const reply = await (await fetch(`${url}/v2/pipeline`, {method: 'POST', body})).json();
  const {step_results: results, step_errors: errors} = reply.results[0].response.result;
  if (errors.some(Boolean)) throw new Error(errors.find(Boolean).message);
  return results.slice(1, -1).map(({cols, rows}) => ({
    results: rows.map((row) => Object.fromEntries(row.map((it, n) => [cols[n].name, decode(it)]))),
  }));
}

const prepare = (sql, args) => ({
  sql,
  args,
  bind: (...values) => prepare(sql, values),
  all: async () => (await batch([{sql, args}]))[0],
});

const entity = {name: 'balance', id: ['holder'], fields: {amount: 'text'}};
const store = new VersionedStateStore({prepare, batch}, [entity], {bounds});
await store.migrate();
const updates = blocks.map(([number, hash, timestamp, writes]) => ({
  block: {number, hash, timestamp},
  mutations: writes.map(([holder, amount]) => ({
    type: 'upsert',
    entity: 'balance',
    id: {holder},
    values: {amount},
  })),
}));

const start = performance.now();
await store.applyBlocks(updates);
const seconds = (performance.now() - start) / 1000;

const amounts = [];
for (const holder of sample) amounts.push((await store.getCurrent('balance', {holder})).amount);
process.stdout.write(JSON.stringify({seconds, amounts}));
