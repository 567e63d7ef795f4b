// The two drivers under the peer. Each opens a file as the `remote-sql` interface that it takes.
import {pathToFileURL} from 'node:url';
import {createClient} from '@libsql/client';
import Database from 'better-sqlite3';
import {RemoteLibSQL} from 'remote-sql-libsql';

class CachedStatement {
  constructor(statement, args) {
    this.statement = statement;
    this.args = args;
  }
  bind(...args) {
    return new CachedStatement(this.statement, args);
  }
  run() {
    if (this.statement.reader) return {results: this.statement.all(...this.args)};
    this.statement.run(...this.args);
    return {results: []};
  }
  async all() {
    return this.run();
  }
}

export const drivers = {
  'better-sqlite3'(path) {
    const db = new Database(path);
    const cache = new Map();
    const runAll = db.transaction((statements) => statements.map((each) => each.run()));
    const prepare = (sql) => {
      let statement = cache.get(sql);
      if (!statement) cache.set(sql, (statement = new CachedStatement(db.prepare(sql), [])));
      return statement;
    };
    // A CREATE INDEX cannot be prepared before its table exists, so DDL is prepared as it runs.
    const ddl = (sql) => ({bind: () => ({run: () => (db.exec(sql), {results: []})})});
    const remote = {
      prepare: (sql) => cache.get(sql) ?? (sql.startsWith('CREATE') ? ddl(sql) : prepare(sql)),
      batch: async (statements) => runAll(statements),
    };
    return {remote, close: () => db.close()};
  },
  libsql(path) {
    // Pragmas hold for one connection, so the client's pool must not open another.
    const client = createClient({url: pathToFileURL(path).href, concurrency: 1});
    return {remote: new RemoteLibSQL(client), close: () => client.close()};
  },
};
