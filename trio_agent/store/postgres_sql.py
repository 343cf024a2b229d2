"""The tables and statements of `PostgresStore`.

A thread's `writer` is a random number for each claim, and fences off all earlier ones. Its
`owner` names the claimant's advisory lock. Records are bytes, since `jsonb` refuses U+0000.
"""

HAS_TABLES = "SELECT to_regclass('trio_agent_records') IS NOT NULL"

CREATE_TABLES = """
SELECT pg_advisory_xact_lock(hashtext('trio_agent'), 0);
CREATE TABLE IF NOT EXISTS trio_agent_threads (
    key bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id text NOT NULL UNIQUE,
    format integer NOT NULL,
    created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    updated_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    length bigint NOT NULL DEFAULT 0,
    owner bigint,
    writer bigint,
    archived boolean NOT NULL DEFAULT false,
    is_subagent boolean NOT NULL DEFAULT false,
    name text,
    preview bytea,
    first_cwd bytea
);
CREATE INDEX IF NOT EXISTS trio_agent_threads_by_activity
    ON trio_agent_threads (archived, updated_at);
CREATE TABLE IF NOT EXISTS trio_agent_records (
    thread bigint REFERENCES trio_agent_threads ON DELETE CASCADE,
    position bigint,
    record bytea NOT NULL,
    PRIMARY KEY (thread, position)
);
"""

# The keepalives free the threads of a machine that has vanished. The limit on an idle
# transaction frees a row that a frozen process has locked.
GREET = """
SELECT pg_advisory_lock_shared(%(owner)s::bigint),
    set_config('statement_timeout', %(milliseconds)s, false),
    set_config('default_transaction_isolation', 'read committed', false),
    set_config('idle_in_transaction_session_timeout', '10s', false),
    set_config('idle_session_timeout', '0', false),
    set_config('tcp_keepalives_idle', '10', false),
    set_config('tcp_keepalives_interval', '2', false),
    set_config('tcp_keepalives_count', '5', false),
    set_config('tcp_user_timeout', '20000', false)
"""

CREATE = """
INSERT INTO trio_agent_threads AS thread (id, format, owner, writer)
VALUES (%(id)s, %(format)s, %(owner)s, %(writer)s)
ON CONFLICT (id) DO UPDATE SET owner = excluded.owner WHERE thread.writer = excluded.writer
"""

FIND = "SELECT key, format, length, archived, owner, writer FROM trio_agent_threads WHERE id = %s"
LOCK = FIND + " FOR UPDATE"

IS_ALIVE = """
SELECT FROM pg_locks
WHERE locktype = 'advisory' AND objsubid = 1 AND (classid::bigint << 32 | objid::bigint) = %s
"""

CLAIM = "UPDATE trio_agent_threads SET owner = %(owner)s, writer = %(writer)s WHERE id = %(id)s"
EVICT = "UPDATE trio_agent_threads SET owner = NULL, writer = NULL WHERE id = %(id)s"
RELEASE = EVICT + " AND writer = %(writer)s"
ARCHIVE = """
UPDATE trio_agent_threads SET archived = true, owner = NULL, writer = NULL WHERE id = %(id)s
"""
UNARCHIVE = "UPDATE trio_agent_threads SET archived = false WHERE id = %(id)s"
RENAME = "UPDATE trio_agent_threads SET name = %(name)s WHERE id = %(id)s"
DELETE = "DELETE FROM trio_agent_threads WHERE id = %(id)s"

# One statement, so the row's lock orders it against a takeover. A record's position is its
# identity, so a repeat after a lost reply adds nothing.
APPEND = """
WITH mine AS (
    UPDATE trio_agent_threads SET
        length = greatest(length, %(start)s::bigint + cardinality(%(records)b::bytea[])),
        updated_at = clock_timestamp(),
        is_subagent = is_subagent OR %(is_subagent)s,
        preview = coalesce(preview, %(preview)s),
        first_cwd = coalesce(first_cwd, %(first_cwd)s)
    WHERE id = %(id)s AND writer = %(writer)s AND length >= %(start)s::bigint
    RETURNING key
), added AS (
    INSERT INTO trio_agent_records
    SELECT key, %(start)s::bigint + number - 1, record
    FROM mine, unnest(%(records)b::bytea[]) WITH ORDINALITY AS batch (record, number)
    ON CONFLICT DO NOTHING
)
SELECT FROM mine
"""

READ = """
SELECT record FROM (
    SELECT position, record,
        sum(octet_length(record)) OVER (ORDER BY position) - octet_length(record) AS bytes_before
    FROM trio_agent_records
    WHERE thread = %(key)s AND position >= %(start)s AND position < %(stop)s
) AS slice
WHERE bytes_before < %(bytes)s
ORDER BY position
"""

_DESCRIBE = """
SELECT id, extract(epoch FROM created_at)::float8, extract(epoch FROM updated_at)::float8,
    preview, first_cwd, name
FROM trio_agent_threads
"""
DESCRIBE = _DESCRIBE + "WHERE id = %s"
LIST = f"""{_DESCRIBE}
WHERE archived = %(archived)s AND (%(subagents)s OR NOT is_subagent)
ORDER BY updated_at DESC, key DESC
LIMIT %(limit)s OFFSET %(offset)s
"""
