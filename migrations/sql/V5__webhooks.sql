-- Where a project's events go. The worker needs `url` and `secret` themselves, so they are not hashed.
CREATE TABLE webhooks (
    project_id uuid NOT NULL REFERENCES projects,
    id uuid PRIMARY KEY,
    name text NOT NULL,
    url text NOT NULL,
    -- The part of `url` that may be shown.
    origin text NOT NULL,
    format text NOT NULL,
    events text[] NOT NULL,
    secret text NOT NULL,
    -- It signs too, for a while after `rotated_at`.
    previous_secret text,
    rotated_at timestamptz,
    created_by text NOT NULL,
    created_at timestamptz NOT NULL,
    UNIQUE (project_id, name)
);
CALL isolate('webhooks');

-- One event for one webhook, written by the transaction that caused the event.
CREATE TABLE webhook_deliveries (
    project_id uuid NOT NULL,
    id uuid PRIMARY KEY,
    webhook_id uuid NOT NULL REFERENCES webhooks ON DELETE CASCADE,
    event text NOT NULL,
    -- Not jsonb, which refuses some text that an upstream could send, and with it the transaction.
    data json NOT NULL,
    created_at timestamptz NOT NULL,
    state text NOT NULL DEFAULT 'pending',
    attempts integer NOT NULL DEFAULT 0,
    -- Of the last attempt.
    attempted_at timestamptz,
    status integer,
    error text
);
CREATE INDEX ON webhook_deliveries (webhook_id, id);
CREATE INDEX ON webhook_deliveries (project_id) WHERE state = 'pending';
CALL isolate('webhook_deliveries');

-- The deliveries that are pending, for all projects: like `jobs`, it holds ids and nothing else.
CREATE TABLE webhook_queue (
    delivery uuid PRIMARY KEY REFERENCES webhook_deliveries ON DELETE CASCADE,
    project uuid NOT NULL,
    webhook uuid NOT NULL,
    due_at timestamptz NOT NULL
);
CREATE INDEX ON webhook_queue (due_at);
