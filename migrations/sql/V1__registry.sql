-- The registry: who may act, what may run, and who approved it.
-- People are recorded by their principal's name, which never changes and is never reused.

CREATE TYPE tier AS ENUM ('low', 'medium', 'high', 'critical');

-- Set for one transaction at a time. Afterwards the setting is '', not NULL.
CREATE FUNCTION current_project() RETURNS uuid LANGUAGE sql STABLE PARALLEL SAFE
    RETURN NULLIF(current_setting('remit.project', true), '')::uuid;

-- Confines a table to the current project, for its owner too.
CREATE PROCEDURE isolate(name regclass) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY,
                    ALTER project_id SET DEFAULT current_project()', name);
    EXECUTE format('CREATE POLICY own_project ON %s USING (project_id = current_project())', name);
END $$;

-- pg_restore turns row security on last of all, table by table in the order of their names.
CREATE PROCEDURE require_isolation() LANGUAGE plpgsql AS $$
BEGIN
    IF NOT (row_security_active('applications') AND row_security_active('webhooks')) THEN
        RAISE cannot_connect_now USING MESSAGE = 'row security is off, as during a restore';
    END IF;
END $$;

CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE check_violation USING MESSAGE = format('%s of %s is not allowed', TG_OP, TG_TABLE_NAME);
END $$;

-- Refuses an update of any column but those named as the trigger's arguments.
CREATE FUNCTION refuse_other_columns() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF to_jsonb(NEW) - TG_ARGV IS DISTINCT FROM to_jsonb(OLD) - TG_ARGV THEN
        RAISE check_violation USING MESSAGE = format('only %s of %s may change', TG_ARGV, TG_TABLE_NAME);
    END IF;
    RETURN NEW;
END $$;

-- Makes a table's rows permanent: never deleted, and changed only in the columns given.
CREATE PROCEDURE make_permanent(name regclass, mutable text DEFAULT NULL) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('CREATE TRIGGER permanent BEFORE DELETE OR TRUNCATE %s ON %s EXECUTE FUNCTION refuse_change()',
                   CASE WHEN mutable IS NULL THEN 'OR UPDATE' END, name);
    IF mutable IS NOT NULL THEN
        EXECUTE format('CREATE TRIGGER immutable BEFORE UPDATE ON %s FOR EACH ROW
                        EXECUTE FUNCTION refuse_other_columns(%s)', name, mutable);
    END IF;
END $$;

CREATE TABLE projects (
    id uuid PRIMARY KEY,
    name text NOT NULL UNIQUE,
    created_at timestamptz NOT NULL
);

-- One row: the settings that differ from the defaults.
CREATE TABLE platform (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    tier_policy jsonb NOT NULL DEFAULT '{}'
);
INSERT INTO platform DEFAULT VALUES;

-- Every governance write locks this row first, so both sequences follow commit order.
CREATE TABLE heads (
    project_id uuid PRIMARY KEY REFERENCES projects,
    audit_sequence bigint NOT NULL DEFAULT 0,
    audit_hash bytea NOT NULL DEFAULT decode(repeat('00', 32), 'hex'),
    epoch bigint NOT NULL DEFAULT 1,
    snapshot_sequence bigint NOT NULL DEFAULT 0,
    -- The project's own tightening of the platform's policy.
    tier_policy jsonb NOT NULL DEFAULT '{}'
);
CALL isolate('heads');

-- `entry` is the JSON that `hash` was taken over. The other columns repeat parts of it, for filters.
CREATE TABLE audit_entries (
    project_id uuid NOT NULL,
    sequence bigint NOT NULL,
    at timestamptz NOT NULL,
    actor text NOT NULL,
    action text NOT NULL,
    outcome text NOT NULL,
    application_id uuid,
    entry bytea NOT NULL,
    hash bytea NOT NULL CHECK (hash = sha256(entry)),
    PRIMARY KEY (project_id, sequence)
);
CREATE INDEX ON audit_entries (project_id, application_id, sequence);
CREATE INDEX ON audit_entries (project_id, action, sequence);
CALL isolate('audit_entries');
CALL make_permanent('audit_entries');

-- What sidecars decide from. `id` and `entry` are JSON; a removed entry keeps its row, without `entry`.
CREATE TABLE snapshot_entries (
    project_id uuid NOT NULL,
    id text NOT NULL,
    -- NULL concerns every environment, or every application.
    environment text,
    application_id uuid,
    sequence bigint NOT NULL,
    entry text,
    PRIMARY KEY (project_id, id)
);
CREATE INDEX ON snapshot_entries (project_id, sequence);
CALL isolate('snapshot_entries');

CREATE TABLE principals (
    project_id uuid NOT NULL REFERENCES projects,
    id uuid PRIMARY KEY,
    name text NOT NULL,
    kind text NOT NULL,
    roles text[] NOT NULL,
    disabled boolean NOT NULL,
    created_at timestamptz NOT NULL,
    UNIQUE (project_id, name)
);
CALL isolate('principals');
CALL make_permanent('principals', 'roles, disabled');

CREATE TABLE tokens (
    project_id uuid NOT NULL,
    id uuid PRIMARY KEY,
    principal text NOT NULL,
    name text NOT NULL,
    hash text NOT NULL UNIQUE,
    -- Who issued it, who issued their token, and so on. Any of them could have kept a copy.
    issuers text[] NOT NULL,
    created_at timestamptz NOT NULL,
    expires_at timestamptz,
    revoked_at timestamptz,
    FOREIGN KEY (project_id, principal) REFERENCES principals (project_id, name)
);
CALL isolate('tokens');
CALL make_permanent('tokens', 'revoked_at');

CREATE TABLE sidecar_tokens (
    project_id uuid NOT NULL REFERENCES projects,
    id uuid PRIMARY KEY,
    name text NOT NULL,
    hash text NOT NULL UNIQUE,
    -- NULL for all.
    environments text[],
    applications uuid[],
    created_by text NOT NULL,
    created_at timestamptz NOT NULL,
    revoked_at timestamptz
);
CALL isolate('sidecar_tokens');
CALL make_permanent('sidecar_tokens', 'revoked_at');

-- Until a token is found its project is unknown, so knowing its hash opens that one row.
CREATE POLICY bearer ON tokens FOR SELECT USING (hash = current_setting('remit.bearer', true));
CREATE POLICY bearer ON sidecar_tokens FOR SELECT USING (hash = current_setting('remit.bearer', true));

-- Every environment that an application or an upstream has named.
CREATE TABLE environments (
    project_id uuid NOT NULL REFERENCES projects,
    name text NOT NULL,
    PRIMARY KEY (project_id, name)
);
CALL isolate('environments');

CREATE TABLE upstreams (
    project_id uuid NOT NULL REFERENCES projects,
    id uuid PRIMARY KEY,
    name text NOT NULL,
    -- For each environment that has no settings of its own.
    settings jsonb,
    environments jsonb NOT NULL,
    updated_at timestamptz NOT NULL,
    UNIQUE (project_id, name)
);
CALL isolate('upstreams');

-- The latest listing of each upstream. `catalog` is JSON: the last listing of `config` that worked.
CREATE TABLE catalogs (
    project_id uuid NOT NULL,
    environment text NOT NULL,
    upstream text NOT NULL,
    config bytea NOT NULL,
    catalog text,
    error text,
    -- Counts listings, changed or not, so that a caller can wait for the next.
    listings bigint NOT NULL DEFAULT 1,
    listed_at timestamptz NOT NULL,
    PRIMARY KEY (project_id, environment, upstream)
);
CALL isolate('catalogs');

-- What each pinned digest stands for: a tool, a profile or an upstream's configuration.
CREATE TABLE definitions (
    project_id uuid NOT NULL,
    digest bytea NOT NULL,
    json text NOT NULL,
    PRIMARY KEY (project_id, digest)
);
CALL isolate('definitions');
CALL make_permanent('definitions');

CREATE TABLE applications (
    project_id uuid NOT NULL REFERENCES projects,
    id uuid PRIMARY KEY,
    name text COLLATE "C" NOT NULL,
    stage text NOT NULL,
    record jsonb NOT NULL,
    draft json NOT NULL,
    revision integer NOT NULL,
    successor text,
    created_by text NOT NULL,
    created_at timestamptz NOT NULL,
    updated_at timestamptz NOT NULL,
    UNIQUE (project_id, name),
    UNIQUE (project_id, id)
);
CALL isolate('applications');

CREATE TABLE revisions (
    project_id uuid NOT NULL,
    application_id uuid NOT NULL,
    number integer NOT NULL,
    author text NOT NULL,
    created_at timestamptz NOT NULL,
    snapshot json NOT NULL,
    diff json NOT NULL,
    edits_manifest boolean NOT NULL,
    PRIMARY KEY (application_id, number),
    FOREIGN KEY (project_id, application_id) REFERENCES applications (project_id, id)
);
CALL isolate('revisions');
CALL make_permanent('revisions');

CREATE TABLE transitions (
    project_id uuid NOT NULL,
    id uuid PRIMARY KEY,
    application_id uuid NOT NULL,
    "from" text NOT NULL,
    "to" text NOT NULL,
    approver text NOT NULL,
    recorded_by text NOT NULL,
    successor text,
    reason text,
    at timestamptz NOT NULL,
    FOREIGN KEY (project_id, application_id) REFERENCES applications (project_id, id)
);
CREATE INDEX ON transitions (application_id);
CALL isolate('transitions');
CALL make_permanent('transitions');

CREATE TABLE releases (
    project_id uuid NOT NULL,
    id uuid PRIMARY KEY,
    application_id uuid NOT NULL,
    version text NOT NULL,
    manifest json NOT NULL,
    digest text NOT NULL,
    revision integer NOT NULL,
    created_by text NOT NULL,
    created_at timestamptz NOT NULL,
    withdrawn jsonb,
    UNIQUE (application_id, version),
    FOREIGN KEY (project_id, application_id) REFERENCES applications (project_id, id)
);
CALL isolate('releases');
CALL make_permanent('releases', 'withdrawn');
CREATE TRIGGER withdrawn_once BEFORE UPDATE ON releases FOR EACH ROW
    WHEN (OLD.withdrawn IS NOT NULL) EXECUTE FUNCTION refuse_change();

CREATE TABLE change_requests (
    project_id uuid NOT NULL REFERENCES projects,
    id uuid PRIMARY KEY,
    kind text NOT NULL,
    -- What it would change. Only one request is open on a subject.
    subject text NOT NULL,
    application_id uuid,
    environment text,
    state text NOT NULL,
    tier tier NOT NULL,
    author text NOT NULL,
    editors text[] NOT NULL,
    reason text NOT NULL,
    proposal json NOT NULL,
    -- Digests of what the reviewers saw. It is stale once one of them differs.
    basis jsonb NOT NULL,
    diff json NOT NULL,
    required_approvals integer NOT NULL,
    required_governance_approvals integer NOT NULL,
    gate_id uuid,
    gate_override jsonb,
    created_at timestamptz NOT NULL,
    closed jsonb,
    UNIQUE (project_id, id),
    FOREIGN KEY (project_id, application_id) REFERENCES applications (project_id, id)
);
CREATE UNIQUE INDEX ON change_requests (project_id, subject) WHERE state = 'pending';
CREATE INDEX ON change_requests (application_id, id);
CREATE INDEX ON change_requests (project_id, state, id);
CALL isolate('change_requests');
CALL make_permanent('change_requests', 'state, gate_id, gate_override, closed');

CREATE TABLE approvals (
    project_id uuid NOT NULL,
    change_request_id uuid NOT NULL,
    approver text NOT NULL,
    issuers text[] NOT NULL DEFAULT '{}',
    governance boolean NOT NULL,
    human boolean NOT NULL,
    reason text,
    at timestamptz NOT NULL,
    PRIMARY KEY (change_request_id, approver),
    FOREIGN KEY (project_id, change_request_id) REFERENCES change_requests (project_id, id),
    FOREIGN KEY (project_id, approver) REFERENCES principals (project_id, name)
);
CALL isolate('approvals');
CALL make_permanent('approvals');

CREATE FUNCTION four_eyes() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM change_requests
                   WHERE id = NEW.change_request_id AND NEW.approver <> ALL (editors || author)) THEN
        RAISE check_violation USING MESSAGE = 'nobody may approve a change that they wrote';
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER four_eyes BEFORE INSERT ON approvals FOR EACH ROW EXECUTE FUNCTION four_eyes();

CREATE FUNCTION quorum() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF (SELECT count(*) < NEW.required_approvals
            OR count(*) FILTER (WHERE governance) < NEW.required_governance_approvals
        FROM approvals WHERE change_request_id = NEW.id) THEN
        RAISE check_violation USING MESSAGE = 'the change request lacks its approvals';
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER quorum BEFORE INSERT OR UPDATE ON change_requests FOR EACH ROW
    WHEN (NEW.state IN ('approved', 'published')) EXECUTE FUNCTION quorum();

CREATE TABLE deployments (
    project_id uuid NOT NULL,
    id uuid PRIMARY KEY,
    application_id uuid NOT NULL,
    release_id uuid NOT NULL REFERENCES releases,
    version text NOT NULL,
    environment text NOT NULL,
    status text NOT NULL,
    tier tier NOT NULL,
    observes boolean NOT NULL,
    pins jsonb NOT NULL,
    approval_id uuid NOT NULL UNIQUE REFERENCES change_requests,
    auto_activate boolean NOT NULL,
    requested_by text NOT NULL,
    created_at timestamptz NOT NULL,
    approved_by text,
    activated_at timestamptz,
    certificate jsonb,
    overlap jsonb,
    FOREIGN KEY (project_id, application_id) REFERENCES applications (project_id, id)
);
CREATE UNIQUE INDEX ON deployments (application_id, environment) WHERE status = 'active';
CREATE INDEX ON deployments (application_id, id);
CREATE INDEX ON deployments (project_id, status, environment);
CALL isolate('deployments');
CALL make_permanent('deployments', 'status, tier, pins, approved_by, activated_at, certificate, overlap');

CREATE FUNCTION reviewed() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM change_requests
                   WHERE id = NEW.approval_id AND state IN ('approved', 'published')) THEN
        RAISE check_violation USING MESSAGE = 'the deployment has not been approved';
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER reviewed BEFORE INSERT OR UPDATE ON deployments FOR EACH ROW
    WHEN (NEW.status IN ('approved', 'active')) EXECUTE FUNCTION reviewed();

CREATE TABLE keys (
    project_id uuid NOT NULL,
    id uuid PRIMARY KEY,
    application_id uuid NOT NULL,
    environment text NOT NULL,
    name text NOT NULL,
    hash text NOT NULL UNIQUE,
    scopes text[] NOT NULL,
    created_by text NOT NULL,
    created_at timestamptz NOT NULL,
    expires_at timestamptz,
    revoked_at timestamptz,
    FOREIGN KEY (project_id, application_id) REFERENCES applications (project_id, id)
);
CREATE INDEX ON keys (application_id, id);
CALL isolate('keys');
CALL make_permanent('keys', 'revoked_at');

CREATE TABLE holds (
    project_id uuid NOT NULL REFERENCES projects,
    id uuid PRIMARY KEY,
    target jsonb NOT NULL,
    application_id uuid,
    environment text,
    reason text NOT NULL,
    placed_by text NOT NULL,
    placed_at timestamptz NOT NULL,
    lifted jsonb
);
CREATE INDEX ON holds (project_id, application_id) WHERE lifted IS NULL;
CALL isolate('holds');
CALL make_permanent('holds', 'lifted');

CREATE TABLE attestations (
    project_id uuid NOT NULL REFERENCES projects,
    id uuid PRIMARY KEY,
    kind text NOT NULL,
    subject_type text NOT NULL,
    subject_id text NOT NULL,
    application_id uuid,
    attester text NOT NULL,
    independent boolean NOT NULL,
    valid_until timestamptz,
    evidence_url text,
    uri text,
    sha256 text,
    title text,
    note text,
    dependency_id text,
    recorded_by text NOT NULL,
    recorded_at timestamptz NOT NULL,
    revoked jsonb
);
CREATE INDEX ON attestations (application_id, id);
CREATE INDEX ON attestations (project_id, subject_type, subject_id, id);
CALL isolate('attestations');
CALL make_permanent('attestations', 'revoked, dependency_id');
CREATE TRIGGER revoked_once BEFORE UPDATE ON attestations FOR EACH ROW
    WHEN (OLD.revoked IS NOT NULL AND OLD.revoked IS DISTINCT FROM NEW.revoked) EXECUTE FUNCTION refuse_change();
