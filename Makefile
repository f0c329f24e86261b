# Each target first installs what it needs and the machine lacks.
export PATH := $(CURDIR)/tests/.programs:$(HOME)/.cargo/bin:$(PATH):/usr/sbin
TOOLS := scripts/install-tools
TARGET := $(or $(CARGO_TARGET_DIR),target)

.PHONY: demo build package test lint advisories format reference bench

demo: ## Watch Remit govern a sample agent
	@$(TOOLS) run
	cargo run --locked --quiet --bin remit -- demo

build: ## Build target/release/remit
	@$(TOOLS) run
	cargo build --locked --release --bin remit

package: build ## Pack it into target/package/
	scripts/package "$(TARGET)/release/remit" "$(TARGET)/package"

test: lint ## Run the linters and every test
	cargo nextest run --locked --workspace

lint:
	@$(TOOLS) test
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets --features bench -- -D warnings
	cargo fmt --check --manifest-path fuzz/Cargo.toml
	cargo clippy --locked --manifest-path fuzz/Cargo.toml --target-dir target -- -D warnings
	cd tests && .venv/bin/ruff check . && .venv/bin/ruff format --check .
	tests/node_modules/.bin/biome ci .
	tests/node_modules/.bin/tsc --noEmit --strict --allowJs --checkJs --target es2023 admin/assets/*.js
	shellcheck scripts/* .ci/run fuzz/run deploy/compose/make-secrets deploy/compose/sample/agent deploy/compose/sample/register
	cargo deny --locked check licenses bans sources
	scripts/check-deploy

advisories: ## Check the dependencies against the RustSec database, which needs the internet
	@$(TOOLS) test
	cargo deny --locked check advisories

reference: ## Rewrite docs/reference/ from the command line and the API
	@$(TOOLS) test
	UPDATE_REFERENCE=1 cargo nextest run --locked --workspace --bin remit the_reference_is_current

format:
	@$(TOOLS) test
	cargo fmt --all
	cargo fmt --manifest-path fuzz/Cargo.toml
	cd tests && .venv/bin/ruff format .
	tests/node_modules/.bin/biome check --write .

bench: ## Measure beside nginx and HAProxy; `make bench ARGS=--help` lists the scenarios
	@$(TOOLS) bench
	cargo build --locked --release --workspace --features bench
	"$(TARGET)/release/remit-bench" $(ARGS)
