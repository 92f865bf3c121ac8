# CONFIG is the config to deploy. Without one of your own, make synth takes the example.
CONFIG ?= turnbook.yaml
STACK ?= Turnbook
ALARM_TOPIC ?=
KMS_KEY ?=
PEAK ?= 0
# FUNCTIONS lists mains of your own. Each replaces the function whose name its folder has.
FUNCTIONS ?=
# CHILD_FILES is a folder with the programs of the providers that are child processes.
CHILD_FILES ?=
# docs/deploying.md describes the rest. They are not taken from the environment, where such names often mean other things.
TOOL_FILES =
MEMORY =
INTAKE_CONCURRENCY = 0
POLLERS = 0
VPC =
SUBNETS =
SECURITY_GROUPS =
DOMAIN =
CERTIFICATE =
HOSTED_ZONE =

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null)
PLATFORMS ?= linux/amd64 linux/arm64 darwin/arm64 darwin/amd64

MODULE := github.com/turnbook/turnbook
STAMP = -X $(MODULE)/pkg/cli.release=$(VERSION)
PEERS := @copilotkit/aimock@1.44.0 @modelcontextprotocol/server-everything@2026.8.31 @agentclientprotocol/sdk@2.4.0 @ag-ui/client@1.0.0 typescript@5.9.3 @types/node@24
PEERS += openai@7.83.0 @openai/agents@0.20.0 zod@4.6.7 ai@7.1.21 openapi-fetch@0.17.0 @biomejs/biome@2.6.12 axe-core@4.14.1
COPILOT_VERSION := 1.0.102
CDK := aws-cdk@2.1149.0
LAMBDA_EMULATOR := github.com/aws/aws-lambda-runtime-interface-emulator/cmd/aws-lambda-rie@v0.0.0-20261030222936-bef5c4ba774d

# The tools live outside the checkout, under a name that changes with the list of them.
TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/turnbook/tools-$(firstword $(shell echo $(PEERS) $(COPILOT_VERSION) $(LAMBDA_EMULATOR) | cat - tools.yml | cksum))
WITH_TOOLS := PATH="$(TOOLS)/bin:$$PATH"
# llama.cpp and its model have a folder of their own, so that a change to them does not install the other tools again.
MODEL_TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/turnbook/model-$(firstword $(shell cksum <model-tools.yml))
MODEL_NAME := HuggingFaceTB/SmolLM2-135M-Instruct
MODEL_REVISION := 12fd25f77366fa6b3b4b768ec3050bf629380bac
TO_GGUF := internal/peers/llama/to_gguf.py
MODEL_FILE := $(MODEL_TOOLS)/$(firstword $(shell echo $(MODEL_NAME) $(MODEL_REVISION) | cat - $(TO_GGUF) | cksum)).gguf
# Hypothesis and jsonschema-rs are pinned too, since they decide which requests a seed makes, and which answers pass.
SCHEMATHESIS := schemathesis==4.32.5 hypothesis==6.179.0 jsonschema-rs==0.60.3
OPENAPI_TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/turnbook/openapi-$(firstword $(shell echo $(SCHEMATHESIS) | cksum))
CLIENT_TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/turnbook/clients-$(firstword $(shell cksum <clients/python/requirements-dev.txt))
WITH_CLIENTS := $(WITH_TOOLS) CLIENT_PYTHON="$(CLIENT_TOOLS)/bin/python"
NODE_PROJECTS := clients/typescript/node_modules/.package-lock.json examples/chat/node_modules/.package-lock.json
TYPESCRIPT_TYPES := cd clients/typescript && $(WITH_TOOLS) node_modules/.bin/openapi-typescript \
	../../pkg/internal/compat/testdata/openapi.json --default-non-nullable false --output src/schema.ts
LOCALSTACK_TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/turnbook/localstack-$(firstword $(shell cksum <localstack/runner/requirements.txt))
OFFLINE := AWS_EC2_METADATA_DISABLED=true AWS_ACCESS_KEY_ID=test AWS_SECRET_ACCESS_KEY=test AWS_REGION=us-east-1 CDK_DISABLE_CLI_TELEMETRY=true
# These tags drop debugging pages, whose use of reflection would keep every method of every SDK in a program.
GO_BUILD := go build -tags lambda.norpc,grpcnotrace
BUILD_FUNCTIONS := GOOS=linux GOARCH=arm64 CGO_ENABLED=0 $(GO_BUILD) -ldflags '-s -w' -o build/functions/
SYNTH = cd infra && go run . -config "$(abspath $(CONFIG))" -stack "$(STACK)" -alarm-topic "$(ALARM_TOPIC)" -kms-key "$(KMS_KEY)" \
	-peak "$(PEAK)" -memory "$(MEMORY)" -intake-concurrency "$(INTAKE_CONCURRENCY)" -pollers "$(POLLERS)" \
	-child-files "$(abspath $(CHILD_FILES))" -tool-files "$(abspath $(TOOL_FILES))" \
	-vpc "$(VPC)" -subnets "$(SUBNETS)" -security-groups "$(SECURITY_GROUPS)" \
	-domain "$(DOMAIN)" -certificate "$(CERTIFICATE)" -hosted-zone "$(HOSTED_ZONE)"
COMPOSE := docker compose -f localstack/compose.yaml

.PHONY: run build test test-quick test-race test-all test-peers test-infra test-aws test-dynamo test-functions localstack compat record-api soak mutants fuzz bench dist browser lint functions synth template deploy tools
.PHONY: clients test-model test-openapi localstack-docker

run: build
	@bin/turnbook demo

build:
	$(GO_BUILD) -ldflags '$(STAMP)' -o bin/turnbook ./cmd/turnbook

test:
	$(OFFLINE) go test -timeout 30m ./...

# These packages link no provider's SDK and start no program, so they answer in seconds.
QUICK := $(addprefix ./pkg/internal/,admit session event db ledger engine history config schema plainjson compat tool tool/gate tool/httptool tool/openapi tool/output tool/redact queue/memory store/sqlite worker/stream worker/reconcile)
test-quick:
	$(OFFLINE) go test $(QUICK)

# The race detector makes SQLite about ten times slower, so this takes the tests in which goroutines meet.
test-race:
	$(OFFLINE) go test -race ./pkg/internal/admit ./pkg/internal/engine ./pkg/internal/db ./pkg/internal/queue/memory ./pkg/internal/store/sqlite -skip 'Erased|LogDoesNotGrow'
	$(OFFLINE) go test -race ./pkg/internal/scenario -run 'TestSimulation|Deltas|ThatRace|StepOfMany|ParallelCallsRunEight|TargetsHear|RestartedServer|IgnoresItsTimeOut' -args -seeds 5

# The emulator uses one core, so its suite shares the machine. The peers need all of it.
test-all: tools $(CLIENT_TOOLS)/ready
	$(MAKE) --jobs 2 --output-sync test-dynamo test-functions localstack test-infra test test-race test-model test-openapi
	$(MAKE) test-peers

test-peers: tools browser $(CLIENT_TOOLS)/ready $(NODE_PROJECTS)
	$(WITH_CLIENTS) $(OFFLINE) go test -tags peers -count=1 -parallel 3 -run Peer ./cmd/turnbook
	$(WITH_TOOLS) $(OFFLINE) go test -tags peers -count=1 -parallel 4 ./pkg/internal/scenario

test-model: $(MODEL_FILE)
	LLAMA_SERVER="$(MODEL_TOOLS)/bin/llama-server" LLAMA_MODEL="$(MODEL_FILE)" \
		$(OFFLINE) go test -tags peers -count=1 -run RealModel ./cmd/turnbook

test-openapi: $(OPENAPI_TOOLS)/ready
	SCHEMATHESIS="$(OPENAPI_TOOLS)/bin/schemathesis" \
		$(OFFLINE) go test -tags peers -count=1 -run Schemathesis ./cmd/turnbook

# W3005 objects to the DependsOn that CDK adds from each function to its role.
test-infra: tools $(LOCALSTACK_TOOLS)/ready
	cd infra && $(WITH_TOOLS) $(OFFLINE) go test ./...
	$(WITH_TOOLS) $(OFFLINE) $(MAKE) synth template CONFIG=examples/turnbook.aws.yaml
	$(OFFLINE) "$(LOCALSTACK_TOOLS)/bin/cfn-lint" infra/cdk.out/$(STACK).template.json build/template/template.json examples/schedule.yaml --ignore-checks W3005

test-aws: test-dynamo test-functions

test-dynamo: tools
	$(WITH_TOOLS) $(OFFLINE) go test -tags aws -count=1 -p 1 -timeout 60m ./pkg/internal/store/dynamo ./pkg/internal/scenario

test-functions: tools $(CLIENT_TOOLS)/ready
	$(WITH_CLIENTS) $(OFFLINE) go test -tags aws -count=1 -timeout 40m -skip OnLocalStack ./localstack

localstack: tools $(LOCALSTACK_TOOLS)/ready
	LOCALSTACK_PYTHON="$(LOCALSTACK_TOOLS)/bin/python" $(WITH_TOOLS) $(OFFLINE) \
		go test -tags aws -count=1 -timeout 40m -run OnLocalStack ./localstack $(if $(UPGRADE_FROM),-args -upgrade-from "$(UPGRADE_FROM)")

localstack-docker:
	$(COMPOSE) up --detach --wait
	TURNBOOK_AWS_ENDPOINT=http://127.0.0.1:4566 $(MAKE) test-functions; status=$$?; $(COMPOSE) down; exit $$status

compat:
	go test -tags compat -count=1 ./pkg/internal/compat

record-api:
	@echo "The first run builds oasdiff and the CDK construct, which takes minutes."
	go test -tags compat -count=1 ./pkg/internal/compat -args -record
	$(MAKE) clients

clients: $(CLIENT_TOOLS)/ready $(NODE_PROJECTS)
	$(TYPESCRIPT_TYPES)
	"$(CLIENT_TOOLS)/bin/python" clients/python/generate.py

# A seed is 20 turns.
SEEDS ?= 5000
soak:
	$(OFFLINE) go test -count=1 -timeout 0 -run '^TestSimulation$$' ./pkg/internal/scenario -args -seeds $(SEEDS)

mutants:
	$(OFFLINE) go test -count=1 -v -run Mutant ./pkg/internal/scenario -args -mutants

FUZZTIME ?= 1m
fuzz: tools
	set -e; for package in config plainjson schema tool/output tool/httptool embedded scenario; do \
		$(OFFLINE) go test -run '^$$' -fuzz . -fuzztime $(FUZZTIME) -fuzzminimizetime 2s ./pkg/internal/$$package; \
	done
	$(WITH_TOOLS) $(OFFLINE) go test -tags peers -run '^$$' -fuzz ACP -fuzztime $(FUZZTIME) -fuzzminimizetime 2s ./pkg/internal/scenario

bench: tools
	go test -run '^$$' -bench . -benchtime 2000x ./pkg/internal/embedded
	$(OFFLINE) go test -run '^$$' -bench . -benchtime 1x ./cmd/turnbook
	$(WITH_TOOLS) $(OFFLINE) go test -tags aws -run '^$$' -bench . -benchtime 1x ./localstack
	$(WITH_TOOLS) $(OFFLINE) go test -tags aws -count=1 -v -run WriteUnits ./pkg/internal/scenario

# The linter's cache holds the paths of the checkout that filled it, and misreports in any other.
lint: export GOLANGCI_LINT_CACHE = $(TOOLS)/lint-cache/$(firstword $(shell pwd -P | cksum))
lint: tools compat $(MODEL_TOOLS)/ready $(LOCALSTACK_TOOLS)/ready $(CLIENT_TOOLS)/ready $(NODE_PROJECTS)
	$(WITH_TOOLS) golangci-lint run ./...
	$(WITH_TOOLS) golangci-lint run --build-tags aws,compat ./pkg/internal/compat ./pkg/internal/store/dynamo ./pkg/internal/scenario ./localstack
	$(WITH_TOOLS) golangci-lint run --build-tags peers ./cmd/turnbook ./pkg/internal/scenario
	cd infra && $(WITH_TOOLS) golangci-lint run ./...
	$(WITH_TOOLS) mypy --strict --cache-dir "$(TOOLS)/mypy-cache" internal/awstest/serial_moto.py
	$(WITH_TOOLS) mypy --strict --cache-dir "$(MODEL_TOOLS)/mypy-cache" \
		--python-executable "$(MODEL_TOOLS)/bin/python" $(TO_GGUF)
	$(WITH_TOOLS) mypy --strict --native-parser --python-version 3.13 --untyped-calls-exclude localstack --cache-dir "$(LOCALSTACK_TOOLS)/mypy-cache" \
		--python-executable "$(LOCALSTACK_TOOLS)/bin/python" localstack/runner
	"$(MODEL_TOOLS)/bin/ruff" check --no-cache --line-length 120 --extend-select E501 --config 'lint.isort.known-third-party=["localstack"]' internal localstack
	"$(MODEL_TOOLS)/bin/ruff" format --no-cache --line-length 120 --check internal localstack
	cp internal/peers/*.mts clients/typescript/src/schema.ts "$(TOOLS)/lib" && cd "$(TOOLS)/lib" && $(WITH_TOOLS) tsc --noEmit --strict --skipLibCheck --module nodenext --target esnext --types node *.mts
	$(WITH_TOOLS) tsc --project pkg/internal/console
	$(WITH_TOOLS) biome ci
	$(TYPESCRIPT_TYPES) --check
	$(WITH_TOOLS) tsc --noEmit --project clients/typescript
	$(WITH_TOOLS) tsc --project examples/chat
	"$(CLIENT_TOOLS)/bin/python" clients/python/generate.py --check
	"$(CLIENT_TOOLS)/bin/ruff" check --no-cache clients/python
	"$(CLIENT_TOOLS)/bin/ruff" format --no-cache --check clients/python
	$(WITH_TOOLS) mypy --strict --cache-dir "$(CLIENT_TOOLS)/mypy-cache" \
		--python-executable "$(CLIENT_TOOLS)/bin/python" clients/python/src clients/python/generate.py
	$(WITH_TOOLS) actionlint
	$(WITH_TOOLS) docker-compose -f localstack/compose.yaml config --quiet

functions:
	$(BUILD_FUNCTIONS) ./functions/...
	$(if $(FUNCTIONS),$(BUILD_FUNCTIONS) $(FUNCTIONS))

ifeq ($(origin CONFIG)$(wildcard $(CONFIG))$(filter deploy template,$(MAKECMDGOALS)),file)
CONFIG := examples/turnbook.aws.yaml
endif

synth: functions
	rm -rf infra/cdk.out
	$(SYNTH)

template: functions
	rm -rf build/template
	export CDK_OUTDIR="$(abspath build/template/cdk.out)" && $(SYNTH) -plain ../build/template
	rm -r build/template/cdk.out

deploy: synth
	npx --yes $(CDK) deploy --app infra/cdk.out

dist: build
	rm -rf dist
	@set -e; for platform in $(PLATFORMS); do \
		name=turnbook-$(VERSION)-$${platform%/*}-$${platform#*/}; echo dist/$$name.tar.gz; \
		GOOS=$${platform%/*} GOARCH=$${platform#*/} CGO_ENABLED=0 $(GO_BUILD) -ldflags '-s -w $(STAMP)' -o dist/$$name/turnbook ./cmd/turnbook; \
		cp -R README.md LICENSE docs dist/$$name; bin/turnbook schema >dist/$$name/turnbook.schema.json; \
		tar -C dist -czf dist/$$name.tar.gz $$name; rm -r dist/$$name; \
	done
	cd dist && $(if $(shell command -v sha256sum),sha256sum,shasum -a 256) *.tar.gz >SHA256SUMS

browser:
	@command -v chromium >/dev/null || { apt-get update -qq && apt-get install -y -qq chromium >/dev/null; } || \
		{ echo "The console's tests need chromium on the PATH; install it." >&2; exit 1; }

tools: $(TOOLS)/ready

$(TOOLS)/ready:
	@command -v micromamba >/dev/null || { echo "This target installs its tools with micromamba; install that first." >&2; exit 1; }
	rm -rf "$(TOOLS)"
	micromamba create --yes --quiet --prefix "$(TOOLS)" --override-channels --channel conda-forge --file tools.yml
	GOBIN="$(TOOLS)/bin" go install $(LAMBDA_EMULATOR)
	$(WITH_TOOLS) npm install --global --prefix "$(TOOLS)" --ignore-scripts --no-audit --no-fund $(PEERS) \
		@github/copilot-$$("$(TOOLS)/bin/node" -p 'process.platform + "-" + process.arch')@$(COPILOT_VERSION)
	ln -s "$(TOOLS)"/lib/node_modules/@github/copilot-*/copilot "$(TOOLS)/bin/copilot"
	env -i HOME="$(TOOLS)/copilot" COPILOT_CACHE_HOME="$(TOOLS)/copilot" COPILOT_OFFLINE=true COPILOT_AUTO_UPDATE=false "$(TOOLS)/bin/copilot" --version
	ln -s "$(TOOLS)"/copilot/pkg/*/$(COPILOT_VERSION)/prebuilds/*/copilot-runtime "$(TOOLS)/bin/copilot-runtime"
	touch "$@"

$(MODEL_TOOLS)/ready:
	@command -v micromamba >/dev/null || { echo "This target needs micromamba; install that first." >&2; exit 1; }
	rm -rf "$(MODEL_TOOLS)"
	micromamba create --yes --quiet --prefix "$(MODEL_TOOLS)" --override-channels --channel conda-forge \
		--file model-tools.yml
	touch "$@"

$(OPENAPI_TOOLS)/ready:
	@command -v micromamba >/dev/null || { echo "This target needs micromamba; install that first." >&2; exit 1; }
	rm -rf "$(OPENAPI_TOOLS)"
	micromamba create --yes --quiet --prefix "$(OPENAPI_TOOLS)" --override-channels --channel conda-forge python=3.11 pip
	"$(OPENAPI_TOOLS)/bin/python" -m pip install --quiet --disable-pip-version-check --only-binary :all: $(SCHEMATHESIS)
	touch "$@"

%/node_modules/.package-lock.json: %/package-lock.json $(TOOLS)/ready
	cd $* && $(WITH_TOOLS) npm ci --ignore-scripts --no-audit --no-fund --prefer-offline

$(CLIENT_TOOLS)/ready:
	@command -v micromamba >/dev/null || { echo "This target needs micromamba; install that first." >&2; exit 1; }
	rm -rf "$(CLIENT_TOOLS)"
	micromamba create --yes --quiet --prefix "$(CLIENT_TOOLS)" --override-channels --channel conda-forge python=3.11 pip
	"$(CLIENT_TOOLS)/bin/python" -m pip install --quiet --disable-pip-version-check --only-binary :all: --requirement clients/python/requirements-dev.txt
	touch "$@"

$(LOCALSTACK_TOOLS)/ready:
	@command -v micromamba >/dev/null || { echo "This target needs micromamba; install that first." >&2; exit 1; }
	rm -rf "$(LOCALSTACK_TOOLS)"
	micromamba create --yes --quiet --prefix "$(LOCALSTACK_TOOLS)" --override-channels --channel conda-forge python=3.13 pip
	"$(LOCALSTACK_TOOLS)/bin/python" -m pip install --quiet --disable-pip-version-check --no-deps --requirement localstack/runner/requirements.txt
	touch "$@"

# The file gets its name last, so that an interrupted conversion leaves nothing that looks whole.
$(MODEL_FILE): $(MODEL_TOOLS)/ready
	"$(MODEL_TOOLS)/bin/hf" download --quiet --revision $(MODEL_REVISION) --local-dir "$@.parts" $(MODEL_NAME) \
		config.json tokenizer.json tokenizer_config.json model.safetensors
	"$(MODEL_TOOLS)/bin/python" $(TO_GGUF) "$@.parts" "$@.parts/model.gguf"
	mv "$@.parts/model.gguf" "$@"
	rm -r "$@.parts"
