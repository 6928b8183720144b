# Every target sets up what it needs. PYTHON must be 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin
# The test tools are installed uncompiled, to save space. Without a cache of bytecode, every
# process that a test starts would compile Beam again.
unexport PYTHONDONTWRITEBYTECODE
# Pinned, so that the tests do not need the Go module of whichever Beam is installed.
BEAM_GO_VERSION = v2.78.0
# The newest Python for which Beam has wheels.
NEWEST_PYTHON = 3.14

.PHONY: demo test check docs dist constraints test-long test-simulation test-newest test-readers test-stores test-install test-flink test-cluster test-prism test-cloud cloud-settings benchmarks benchmark-hosts

demo: .venv/installed
	$(BIN)/python pipelines/sample.py demo/images
	$(BIN)/beam-tfrec build demo/images/manifest.csv --output demo/dataset --splits train=0.8,test=0.2 \
		--mask-column mask --split-by thing --stratify --image-encoding original
	$(BIN)/beam-tfrec validate demo/dataset
	$(BIN)/beam-tfrec inspect demo/dataset --sheet demo/sheet.png --html demo/report.html

test: .venv/installed-dev
	$(BIN)/python -m pytest -q -n 2

check: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual as a site, in site/. A broken link or anchor fails it.
docs: .tools/docs/installed
	rm -rf build/manual site
	mkdir -p build/manual
	cp -R README.md CHANGELOG.md CONTRIBUTING.md docs build/manual
	# GitHub needs a bar inside a table's code to be escaped, and the site would show the backslash.
	find build/manual -name '*.md' -exec perl -pi -e 's/\\\|/|/g if /^\|/' {} +
	.tools/docs/bin/zensical build --clean --strict

# The wheel and the sdist, in dist/, checked as a package index would check them.
dist: .tools/dist/installed
	rm -rf dist
	.tools/dist/bin/python -m build --quiet
	.tools/dist/bin/twine check --strict dist/*

# Moves every pin to the newest release. Run .ci/run before you commit the result.
constraints:
	$(PYTHON) -m venv --clear .tools/newest
	.tools/newest/bin/python -m pip install -q --no-compile -e '.[aws,azure,gcp]' -r requirements-dev.txt
	{ grep '^#' constraints.txt; .tools/newest/bin/python -m pip freeze --exclude-editable; } > .tools/constraints.txt
	mv .tools/constraints.txt constraints.txt

test-long: .venv/installed-dev
	$(BIN)/python -m pytest -q -n 2 -m 'long and not readers'

# The simulation of `make test-long`, with many more seeds.
test-simulation: .venv/installed-dev
	BEAM_TFREC_SIMULATIONS=$(or $(SEEDS),200) $(BIN)/python -m pytest -q -n 2 -m long tests/simulation

# The code that leans on libraries, with the newest of each and no pins. Needs micromamba.
NEWEST = $(CURDIR)/.tools/newest-python/env
test-newest:
	rm -rf $(NEWEST)
	micromamba create -q -y -p $(NEWEST) -c conda-forge python=$(NEWEST_PYTHON) pip
	$(NEWEST)/bin/python -m pip install -q --no-compile -e '.[aws,heif,medical,video]' -r requirements-newest.txt
	$(NEWEST)/bin/python -m pytest -q -n 2 tests/images tests/manifest tests/records tests/parts/test_clips.py \
		tests/seams/test_decoders.py tests/seams/test_manifest_formats.py tests/cli/test_command.py

# PyTorch and the other outside readers that take gigabytes.
test-readers: .venv/installed-readers
	$(BIN)/python -m pytest -q -m readers

# Real servers for S3, GCS and Azure, on loopback. Needs micromamba, Go and Node.js.
test-stores: .venv/installed-dev .tools/minio/bin/minio .tools/gcs/fake-gcs-server .tools/azurite/node_modules/.bin/azurite-blob
	$(BIN)/python -m pytest -q -n 2 -m stores tests/storage tests/cloud

# Your own bucket and runner, which cost money. With nothing named, it explains itself and stops.
test-cloud: cloud-settings .venv/installed-dev
	$(BIN)/python -m tests.cloud

cloud-settings:
	@$(PYTHON) tests/cloud/settings.py

# Installs the package into new environments, with the newest Beam, so it needs a package index.
test-install: .venv/installed-dev
	$(BIN)/python -m pytest -q -m install

# Needs Java 11 or 17, Maven and micromamba.
test-flink: .tools/minio/bin/minio
	PYTHON=$(PYTHON) pipelines/flink/run.sh python -m pytest -q -m flink tests/runners/test_engines.py tests/cloud/test_itself.py

# Flink on three hosts, and MinIO, in network namespaces. Also needs Go, micromamba and iproute2.
IN_A_CLUSTER = PYTHON=$(PYTHON) pipelines/flink/run.sh --only-tools unshare --map-root-user --net
test-cluster: .tools/minio/bin/minio .tools/cluster/container
	$(IN_A_CLUSTER) python -m pytest -q -m cluster tests/runners/test_cluster.py $(ARGS)

# Needs Go.
test-prism: .venv/installed-dev
	GOBIN=$(CURDIR)/.tools/prism go install github.com/apache/beam/sdks/v2/go/cmd/prism@$(BEAM_GO_VERSION)
	PRISM=$(CURDIR)/.tools/prism/prism $(BIN)/python -m pytest -q -m prism tests/runners

benchmarks: .venv/installed-dev
	$(BIN)/python -m benchmarks $(ARGS)

benchmark-hosts: .tools/minio/bin/minio .tools/cluster/container
	$(IN_A_CLUSTER) python -m benchmarks.hosts

.tools/docs/installed: requirements-docs.txt
	$(PYTHON) -m venv --clear .tools/docs
	.tools/docs/bin/python -m pip install -q -r requirements-docs.txt
	touch $@

.tools/dist/installed:
	$(PYTHON) -m venv --clear .tools/dist
	.tools/dist/bin/python -m pip install -q build twine
	touch $@

.tools/minio/bin/minio:
	micromamba create -q -y -p $(CURDIR)/.tools/minio -c conda-forge minio-server

# The program that starts a worker in Beam's own image.
.tools/cluster/container:
	GOBIN=$(CURDIR)/.tools/cluster go install github.com/apache/beam/sdks/v2/python/container@$(BEAM_GO_VERSION)

.tools/gcs/fake-gcs-server:
	GOBIN=$(CURDIR)/.tools/gcs go install github.com/fsouza/fake-gcs-server@v1.56.1

.tools/azurite/node_modules/.bin/azurite-blob:
	npm install --silent --no-audit --no-fund --prefix .tools/azurite azurite@3.35.0

.venv/installed: setup.py constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -c constraints.txt -e .
	touch $@

.venv/installed-dev: .venv/installed requirements-dev.txt
	$(BIN)/python -m pip install -q --no-compile -c constraints.txt -e '.[aws,azure,gcp]' -r requirements-dev.txt
	touch $@

.venv/installed-readers: .venv/installed-dev requirements-readers.txt
	$(BIN)/python -m pip install -q -r requirements-readers.txt
	# Only its input parsers are used, and they need few of its many dependencies.
	$(BIN)/python -m pip install -q --no-deps tf-models-official==2.20.0 gin-config tf-keras
	# Its own OpenCV would replace the headless one.
	$(BIN)/python -m pip install -q --no-deps sahi==0.12.8
	touch $@
