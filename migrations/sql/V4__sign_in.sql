-- A browser that is signed in to the console. It acts as its token does, and ends with it.
CREATE TABLE sessions (
    project_id uuid NOT NULL,
    hash text PRIMARY KEY,
    token_id uuid NOT NULL REFERENCES tokens,
    expires_at timestamptz NOT NULL
);
CREATE INDEX ON sessions (project_id, expires_at);
CALL isolate('sessions');
CREATE POLICY bearer ON sessions FOR SELECT USING (hash = current_setting('remit.bearer', true));

-- The issuer and subject of a person who signs in through an identity provider.
ALTER TABLE principals ADD identity jsonb, ADD UNIQUE (project_id, identity);
