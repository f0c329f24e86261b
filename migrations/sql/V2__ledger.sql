-- Sidecars, the ledger of their calls, and what single calls ask of admin.

-- Times here come from the database's clock, which all replicas of admin share.
CREATE TABLE sidecars (
    project_id   uuid NOT NULL REFERENCES projects,
    id           uuid NOT NULL,
    name         text NOT NULL,
    software     text NOT NULL,
    -- What its token covers. Null is everything.
    environments text[],
    applications uuid[],
    -- Its newest open socket.
    connection   uuid,
    -- The version that it has acknowledged.
    epoch        bigint NOT NULL,
    sequence     bigint NOT NULL,
    -- It kept a write waiting, and delays no other until it has caught up.
    lagging      boolean NOT NULL DEFAULT false,
    seen_at      timestamptz NOT NULL,
    -- The chain of its newest process. Its calls from before `shipped_at` are all in the ledger.
    chain_id     uuid NOT NULL,
    shipped_at   timestamptz NOT NULL DEFAULT '-infinity',
    -- It refuses every call after this. Moved on before each heartbeat is sent.
    stale_at     timestamptz NOT NULL,
    PRIMARY KEY (project_id, id)
) WITH (fillfactor = 50);

-- Carries a request for a catalog to the replica that holds the sidecar's socket.
CREATE TABLE listing_requests (
    project_id  uuid NOT NULL,
    sidecar_id  uuid NOT NULL,
    environment text NOT NULL,
    upstream    text NOT NULL,
    PRIMARY KEY (project_id, sidecar_id, environment, upstream),
    FOREIGN KEY (project_id, sidecar_id) REFERENCES sidecars ON DELETE CASCADE
);

-- The digests of what sidecars have said of a restore, so that each is acted on once.
CREATE TABLE testimonies (
    project_id uuid NOT NULL REFERENCES projects,
    digest     bytea NOT NULL,
    PRIMARY KEY (project_id, digest)
);

CREATE TABLE ledger_chains (
    project_id   uuid NOT NULL REFERENCES projects,
    id           uuid NOT NULL,
    sidecar_id   uuid NOT NULL,
    head_batch   bigint NOT NULL,
    head_hash    bytea NOT NULL,
    -- The last batch that retention removed, which the first that is left must follow.
    pruned_batch bigint NOT NULL,
    pruned_hash  bytea NOT NULL,
    -- The last batch that the audit log names.
    anchored     bigint NOT NULL DEFAULT 0,
    -- Its last seal has arrived.
    closed       boolean NOT NULL DEFAULT false,
    -- Its open calls were given up on, so their outcomes may still turn up.
    abandoned    boolean NOT NULL DEFAULT false,
    received_at  timestamptz NOT NULL,
    PRIMARY KEY (project_id, id)
);

-- The evidence: the bytes that a sidecar sealed. Everything below is derived from them.
CREATE TABLE ledger_batches (
    project_id  uuid NOT NULL,
    chain_id    uuid NOT NULL,
    number      bigint NOT NULL,
    -- Its seal's hash or, if it is damaged, the hash of its bytes.
    digest      bytea NOT NULL,
    received_at timestamptz NOT NULL,
    -- What was wrong with it when it arrived.
    faults      text[] NOT NULL,
    bytes       bytea COMPRESSION lz4 NOT NULL,
    PRIMARY KEY (project_id, chain_id, number, digest)
);

-- Decisions that wait for their outcome.
CREATE TABLE open_calls (
    project_id uuid NOT NULL,
    chain_id   uuid NOT NULL,
    n          bigint NOT NULL,
    call       text NOT NULL,
    PRIMARY KEY (project_id, chain_id, n)
);

CREATE TABLE calls (
    at             timestamptz NOT NULL,
    n              bigint NOT NULL,
    -- The batch that holds its decision.
    batch          bigint NOT NULL,
    -- More than one when it stands for a flood of like refusals.
    calls          bigint NOT NULL,
    micros         bigint,
    input_tokens   bigint,
    output_tokens  bigint,
    project_id     uuid NOT NULL,
    chain_id       uuid NOT NULL,
    application_id uuid,
    release_id     uuid,
    key_id         uuid,
    gate_id        uuid,
    approval_id    uuid,
    status         integer,
    estimated      boolean NOT NULL,
    -- It came in a damaged batch.
    suspect        boolean NOT NULL,
    -- It counts in a run.
    step           boolean NOT NULL,
    environment    text COLLATE "C",
    upstream       text COLLATE "C" NOT NULL,
    -- JSON, like `arguments`. `jsonb` would refuse a NUL in a name.
    uses           text NOT NULL,
    run            text COLLATE "C",
    refused        text,
    observed       text,
    ended          text,
    detail         text,
    arguments      text
) PARTITION BY RANGE (at);
CREATE INDEX ON calls (project_id, at);
CREATE INDEX ON calls (application_id, at);
CREATE INDEX ON calls (environment, project_id, at);
CREATE INDEX ON calls (upstream, project_id, at);
CREATE INDEX ON calls (project_id, at) WHERE refused IS NOT NULL;
CREATE INDEX ON calls (application_id, at) WHERE refused IS NOT NULL;
CREATE INDEX ON calls (refused, project_id, at) WHERE refused IS NOT NULL;
CREATE INDEX ON calls (run, at) WHERE run IS NOT NULL;

-- Each call counts in its minute, its hour and its day: under its application, and under the nil id
-- for the whole project.
CREATE TABLE call_totals (
    project_id     uuid NOT NULL,
    application_id uuid NOT NULL,
    -- In seconds.
    span           bigint NOT NULL,
    start          timestamptz NOT NULL,
    -- These three are empty for none.
    environment    text NOT NULL,
    refused        text NOT NULL,
    observed       text NOT NULL,
    calls          bigint NOT NULL,
    input_tokens   bigint NOT NULL,
    output_tokens  bigint NOT NULL,
    PRIMARY KEY (project_id, application_id, span, start, environment, refused, observed)
) WITH (fillfactor = 80);
CREATE INDEX ON call_totals (start);

-- The kinds of call that each day holds, by application and under the nil id.
CREATE TABLE call_days (
    project_id     uuid NOT NULL,
    application_id uuid NOT NULL,
    day            timestamptz NOT NULL,
    -- These three are empty for none.
    environment    text COLLATE "C" NOT NULL,
    upstream       text COLLATE "C" NOT NULL,
    refused        text COLLATE "C" NOT NULL,
    PRIMARY KEY (project_id, application_id, day, environment, upstream, refused)
);

-- What each application asked for each day, apart from its gates.
CREATE TABLE resource_totals (
    project_id     uuid NOT NULL,
    application_id uuid NOT NULL,
    day            timestamptz NOT NULL,
    -- Of the next three columns, which may be too long to index.
    digest         bytea NOT NULL,
    environment    text NOT NULL,
    upstream       text NOT NULL,
    resource       text NOT NULL,
    allowed        bigint NOT NULL,
    denied         bigint NOT NULL,
    PRIMARY KEY (project_id, application_id, day, digest)
) WITH (fillfactor = 80);

-- Outlives retention, since "never ran" and "has not run lately" differ.
CREATE TABLE last_calls (
    project_id     uuid NOT NULL,
    application_id uuid NOT NULL,
    environment    text NOT NULL,
    at             timestamptz NOT NULL,
    PRIMARY KEY (project_id, application_id, environment)
) WITH (fillfactor = 50);

-- Refusals that no audit entry has counted yet.
CREATE TABLE refusal_counts (
    project_id     uuid NOT NULL,
    application_id uuid NOT NULL,
    environment    text NOT NULL,
    code           text NOT NULL,
    calls          bigint NOT NULL,
    last_at        timestamptz NOT NULL,
    last_resource  text NOT NULL,
    audited_at     timestamptz,
    PRIMARY KEY (project_id, application_id, environment, code)
);
CREATE INDEX ON refusal_counts (project_id) WHERE calls > 0;

CREATE TABLE runs (
    project_id     uuid NOT NULL,
    id             uuid NOT NULL,
    application_id uuid NOT NULL,
    environment    text COLLATE "C" NOT NULL,
    -- The caller's id for it. Without one, it is a spell of this key's calls.
    name           text COLLATE "C",
    key_id         uuid NOT NULL,
    started_at     timestamptz NOT NULL,
    last_call_at   timestamptz NOT NULL,
    end_state      text COLLATE "C" NOT NULL,
    calls          bigint NOT NULL,
    denied         bigint NOT NULL,
    input_tokens   bigint NOT NULL,
    output_tokens  bigint NOT NULL,
    -- A JSON list.
    tools          text NOT NULL,
    PRIMARY KEY (id, project_id)
) WITH (fillfactor = 80);
CREATE INDEX ON runs (project_id, started_at);
CREATE INDEX ON runs (application_id, started_at);
CREATE INDEX ON runs (environment, project_id, started_at);
CREATE INDEX ON runs (end_state, project_id, started_at);
CREATE INDEX ON runs (name) WHERE name IS NOT NULL;
CREATE INDEX ON runs (key_id, started_at) WHERE name IS NULL;

-- Attaching a ready-made table blocks no reader. A partition has row security and no policy, so it
-- can be read only through `calls`.
CREATE FUNCTION add_call_partition(day date) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
DECLARE
    name text := 'calls_' || to_char(day, 'YYYYMMDD');
BEGIN
    IF to_regclass(name) IS NOT NULL THEN RETURN; END IF;
    LOCK TABLE ONLY calls IN SHARE UPDATE EXCLUSIVE MODE;
    IF to_regclass(name) IS NOT NULL THEN RETURN; END IF;
    EXECUTE format('CREATE TABLE %I (LIKE calls)', name);
    EXECUTE format('ALTER TABLE %I ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY', name);
    EXECUTE format('ALTER TABLE calls ATTACH PARTITION %I FOR VALUES FROM (%L) TO (%L)', name,
        day::timestamp AT TIME ZONE 'UTC', (day + 1)::timestamp AT TIME ZONE 'UTC');
END $$;

CREATE FUNCTION drop_call_partitions(before date) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT SET lock_timeout = '2s' AS $$
DECLARE
    old regclass;
BEGIN
    FOR old IN SELECT inhrelid FROM pg_inherits JOIN pg_class ON oid = inhrelid
        WHERE inhparent = 'calls'::regclass AND relname < 'calls_' || to_char(before, 'YYYYMMDD')
    LOOP
        EXECUTE format('DROP TABLE IF EXISTS %s', old);
    END LOOP;
END $$;

-- One start of one sidecar's share of a budget, in one window.
CREATE TABLE leases (
    project_id     uuid NOT NULL,
    application_id uuid NOT NULL,
    environment    text NOT NULL,
    budget         text NOT NULL,
    window_start   timestamptz NOT NULL,
    holder         uuid NOT NULL,
    serial         bigint NOT NULL,
    share          bigint NOT NULL,
    PRIMARY KEY (project_id, application_id, environment, budget, window_start, holder)
) WITH (fillfactor = 50);

-- Single calls that a rule holds for a person.
CREATE TABLE call_approvals (
    project_id     uuid NOT NULL,
    id             uuid PRIMARY KEY,
    application_id uuid NOT NULL,
    environment    text NOT NULL,
    release_id     uuid NOT NULL,
    gate_id        uuid,
    tool           text NOT NULL,
    arguments      text NOT NULL,
    -- Equal for identical calls.
    digest         bytea NOT NULL,
    rule           text NOT NULL,
    run            text,
    state          text NOT NULL CHECK (state = 'pending' OR decided IS NOT NULL),
    created_at     timestamptz NOT NULL,
    expires_at     timestamptz NOT NULL,
    decided        jsonb,
    FOREIGN KEY (project_id, application_id) REFERENCES applications (project_id, id)
);
CREATE INDEX ON call_approvals (application_id, expires_at);
CREATE INDEX ON call_approvals (project_id, state, id);

CREATE TABLE replays (
    project_id     uuid NOT NULL,
    id             uuid PRIMARY KEY,
    application_id uuid NOT NULL,
    created_at     timestamptz NOT NULL,
    -- JSON.
    replay         text NOT NULL,
    FOREIGN KEY (project_id, application_id) REFERENCES applications (project_id, id)
);
CREATE INDEX ON replays (application_id, id);

CALL isolate('replays');
CALL isolate('leases');
CALL isolate('call_approvals');
CALL make_permanent('call_approvals', 'state, expires_at, decided');
CREATE TRIGGER settled BEFORE UPDATE ON call_approvals FOR EACH ROW
    WHEN (OLD.state IN ('used', 'rejected')) EXECUTE FUNCTION refuse_change();
CALL isolate('sidecars');
CALL isolate('listing_requests');
CALL isolate('testimonies');
CALL isolate('ledger_chains');
CALL isolate('ledger_batches');
CALL isolate('open_calls');
CALL isolate('calls');
CALL isolate('call_totals');
CALL isolate('call_days');
CALL isolate('resource_totals');
CALL isolate('last_calls');
CALL isolate('refusal_counts');
CALL isolate('runs');
CALL make_permanent('calls');
CREATE TRIGGER verbatim BEFORE UPDATE OR TRUNCATE ON ledger_batches EXECUTE FUNCTION refuse_change();
