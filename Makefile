# Each target first installs what it needs and the machine lacks.
export PATH := $(HOME)/.cargo/bin:$(PATH):/usr/sbin
TOOLS := scripts/install-tools

.PHONY: demo build test lint format bench

demo: ## Watch Remit govern a sample agent
	@$(TOOLS) run
	cargo run --locked --quiet --bin remit -- demo

build: ## Build target/release/remit
	@$(TOOLS) run
	cargo build --locked --release --bin remit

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
	shellcheck scripts/* .ci/run fuzz/run

format:
	@$(TOOLS) test
	cargo fmt --all
	cargo fmt --manifest-path fuzz/Cargo.toml
	cd tests && .venv/bin/ruff format .
	tests/node_modules/.bin/biome check --write .

bench: ## Measure beside nginx and HAProxy; `make bench ARGS=--help` lists the scenarios
	@$(TOOLS) bench
	cargo build --locked --release --workspace --features bench
	"$${CARGO_TARGET_DIR:-target}/release/remit-bench" $(ARGS)
