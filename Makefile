.PHONY: build demo test lint test-browser lint-web test-stock-sqlite test-examples test-fail-points test-full-disk test-unix-users test-install soak bench

build:
	cargo build --release --locked

# The debug build is ready sooner, and `make test` shares it.
demo:
	cargo run --locked --quiet -- demo

test:
	cargo test --locked

lint:
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings

# Needs the sqlite3 program on PATH.
test-stock-sqlite:
	cargo test --locked --test replay -- --ignored stock_sqlite3

# The examples in the docs that need curl and jq on PATH. `make test` runs the rest.
test-examples:
	cargo test --locked --test store -- --ignored manual

# Needs unshare, and a kernel that lets users have a mount namespace.
test-full-disk:
	cargo test --locked --test store -- --ignored full_disk

# Needs root, setpriv and sqlite3. It uses numeric uids and creates no accounts.
test-unix-users:
	cargo test --locked --test store -- --ignored unix_users

tests/browser/node_modules: tests/browser/package-lock.json
	npm ci --prefix tests/browser
	touch $@

# These two need Node.js 26 or later, and the first needs Chromium on PATH.
test-browser: tests/browser/node_modules
	cargo build --locked
	npm test --prefix tests/browser

lint-web: tests/browser/node_modules
	npm run lint --prefix tests/browser

# Installs from the packaged crate and from git, outside the checkout, and runs each one's demo.
test-install:
	cargo package --locked --no-verify
	set -e; dir=$$(mktemp -d); trap 'rm -rf "$$dir"' EXIT; cd "$$dir"; \
	tar -xzf $(CURDIR)/target/package/fairlog-*.crate; \
	cargo install --locked --debug --target-dir $(CURDIR)/target --root crate --path fairlog-*; \
	cargo install --locked --debug --target-dir $(CURDIR)/target --root git --git file://$(CURDIR); \
	crate/bin/fairlog demo; git/bin/fairlog demo

# Injects each named defect, and checks that the simulation or the fuzzer detects it.
test-fail-points:
	cargo test --locked --features fault-injection --test simulation --test store -- --ignored --nocapture injected

# A million steps of the seeded simulation, a thousand killed writers and a long run of the fuzzer.
soak: test-fail-points
	FAIRLOG_STEPS=1000000 cargo test --release --locked --test simulation -- --nocapture
	FAIRLOG_KILLS=1000 cargo test --release --locked --test store -- --nocapture a_killed_writer
	FAIRLOG_CASES=6000 cargo test --locked --test store fuzz

bench:
	cargo bench --locked --bench speed
