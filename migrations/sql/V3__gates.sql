-- Suites, the gates that run them, and the worker's queue.
-- What a model wrote is `json`, because `jsonb` cannot hold U+0000.

CREATE TYPE gate_status AS ENUM ('pending', 'passed', 'failed', 'not_run');

-- Every content that a suite has had or been proposed to have, so a gate keeps what it ran.
CREATE TABLE suite_versions (
    project_id uuid NOT NULL REFERENCES projects,
    digest text NOT NULL,
    summary jsonb NOT NULL,
    definition json NOT NULL,
    PRIMARY KEY (project_id, digest)
);
CALL isolate('suite_versions');
CALL make_permanent('suite_versions');

CREATE TABLE suites (
    project_id uuid NOT NULL,
    id uuid PRIMARY KEY,
    application_id uuid NOT NULL,
    name text COLLATE "C" NOT NULL,
    digest text NOT NULL,
    -- Scheduled runs are made for this principal.
    saved_by text NOT NULL,
    saved_at timestamptz NOT NULL,
    UNIQUE (application_id, name),
    FOREIGN KEY (project_id, application_id) REFERENCES applications (project_id, id),
    FOREIGN KEY (project_id, digest) REFERENCES suite_versions
);
CALL isolate('suites');

CREATE TABLE gates (
    project_id uuid NOT NULL,
    id uuid PRIMARY KEY,
    application_id uuid NOT NULL,
    environment text NOT NULL,
    deployment_id uuid NOT NULL,
    version text NOT NULL,
    baseline_version text,
    -- The suite whose schedule started it.
    schedule text,
    -- The frozen candidate and baseline.
    subject json NOT NULL,
    suites jsonb NOT NULL,
    -- The keys that are in the snapshot for it, as hashes.
    keys jsonb NOT NULL DEFAULT '[]',
    status gate_status NOT NULL,
    outcome json,
    created_at timestamptz NOT NULL,
    settled_at timestamptz,
    FOREIGN KEY (project_id, application_id) REFERENCES applications (project_id, id)
);
CREATE INDEX ON gates (application_id, id);
CREATE INDEX ON gates (deployment_id, schedule, created_at) WHERE schedule IS NOT NULL;
CALL isolate('gates');
CREATE TRIGGER permanent BEFORE DELETE OR TRUNCATE ON gates EXECUTE FUNCTION refuse_change();
CREATE TRIGGER settled_once BEFORE UPDATE ON gates FOR EACH ROW
    WHEN (OLD.status <> 'pending') EXECUTE FUNCTION refuse_change();

-- One case's trials so far. The columns after `trials` repeat parts of it, for totals and filters.
CREATE TABLE gate_cases (
    project_id uuid NOT NULL,
    gate_id uuid NOT NULL,
    suite text COLLATE "C" NOT NULL,
    position integer NOT NULL,
    trials json NOT NULL,
    done boolean NOT NULL,
    passed boolean NOT NULL,
    input_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    usd double precision NOT NULL,
    PRIMARY KEY (gate_id, suite, position)
);
CALL isolate('gate_cases');

-- The work that is left, for all projects: it holds ids and nothing else. Redis only carries it.
CREATE TABLE jobs (
    job jsonb PRIMARY KEY,
    -- When to dispatch it, or to do so again because the last ticket or lease came to nothing.
    due_at timestamptz NOT NULL DEFAULT now(),
    -- Dispatched, and not yet claimed.
    queued boolean NOT NULL DEFAULT false,
    -- Counts claims. Only the latest may write.
    attempt integer NOT NULL DEFAULT 0,
    -- Claims since it last made progress.
    tries integer NOT NULL DEFAULT 0
);
CREATE INDEX ON jobs (due_at);
CREATE INDEX ON jobs (due_at) WHERE queued;
