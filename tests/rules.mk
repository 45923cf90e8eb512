# Tests, linters and benchmarks. Each target installs what it needs: system packages through
# tools/packages.sh, and Python packages into $(VENV).
VENV ?= .venv
RUN_PYTEST = $(VENV)/bin/pytest -q -n auto --maxprocesses 4 --dist loadfile $(PYTEST_FLAGS)
PYTEST = NEOX_BUILD=$(BUILD) $(RUN_PYTEST)
UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(filter-out tests/cuda_sim/%,$(wildcard tests/*/test_*.c)))
PRINT_ROWS := $(BUILD)/tests/peers/print_rows

unit-tests: $(UNIT_TESTS)

$(BUILD)/objects/tests/%.o: LANGUAGE += -Itests -Itests/support
$(UNIT_TESTS): $(BUILD)/%: $(BUILD)/objects/%.o $(BUILD)/libneox.a
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ $(LDLIBS) -lcmocka

$(PRINT_ROWS): $(BUILD)/%: $(BUILD)/objects/%.o $(BUILD)/libneox.a
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ $(LDLIBS)

$(VENV)/bin/pip:
	python3 -m venv $(VENV)

$(VENV)/%.installed: tests/requirements/%.txt | $(VENV)/bin/pip
	@echo "Installing the Python packages of $< into $(VENV)"
	@$(VENV)/bin/pip install -q -r $<
	@touch $@

# Many of these tests wait for a timeout or a launcher, so there is a worker to spare.
test:
	@tools/packages.sh install $(PACKAGE_GROUPS) python test demo
	@+$(MAKE_QUIETLY) all unit-tests $(VENV)/test.installed
	$(PYTEST) -n $$(($$(nproc) + 1)) tests $(addprefix --ignore=tests/,peers cuda_sim slurm tools)

test-peers:
	@tools/packages.sh install $(PACKAGE_GROUPS) python peers gcide
	@+$(MAKE_QUIETLY) all $(PRINT_ROWS) $(VENV)/peers.installed
	OMP_NUM_THREADS=1 $(PYTEST) tests/peers

test-slurm:
	@tools/packages.sh install $(PACKAGE_GROUPS) python slurm
	@+$(MAKE_QUIETLY) all $(VENV)/test.installed
	$(PYTEST) tests/slurm

include tests/launch/rules.mk

# The portable kernels, and the matmuls that replace oneDNN's, on an emulated Arm processor.
test-arm:
	@tools/packages.sh install arm
	@+$(MAKE_QUIETLY) BUILD=$(BUILD)/arm CC=aarch64-linux-gnu-gcc CUDA=0 MPI=0 PACKAGE_GROUPS= \
	    GENERATED_HEADERS= $(BUILD)/arm/run_conformance
	qemu-aarch64 -L /usr/aarch64-linux-gnu $(BUILD)/arm/run_conformance

# The readers of text are left out, because their libraries are not installed for Arm.
$(BUILD)/run_conformance: $(BUILD)/objects/tests/backend/run_conformance.o \
        $(filter $(BUILD)/objects/neox/base/% $(BUILD)/objects/neox/backend/%, \
                 $(filter-out %/decompress.o %/text_stream.o %/utf8.o %/whitespace.o,$(OBJECTS)))
	$(LINK) -o $@ $^ $(ONEDNN_LIBRARY) -lm

$(BUILD)/fma_ceiling: tools/bench/fma_ceiling.c $(BUILD)/options
	$(COMPILE) -ffp-contract=fast -o $@ $<

$(BUILD)/simulated_threads: $(BUILD)/objects/tools/bench/simulated_threads.o $(CLI_OBJECTS) \
        $(BUILD)/libneox.a
	$(LINK) -Wl,--wrap=cpu_backend_create,--wrap=run_tasks,--wrap=monitor_end_step -o $@ $^ $(LDLIBS)

BENCH ?= cpu threads lengths startup parallel invariance experts mamba recipe mup tokenizing \
         corpus_memory saving generation finetuning plan_memory demo
bench:
	@tools/packages.sh install $(PACKAGE_GROUPS) python peers gcide demo bench
	@+$(MAKE_QUIETLY) all $(BUILD)/fma_ceiling $(BUILD)/simulated_threads $(VENV)/bench.installed
	@for name in $(BENCH); do \
	    $(TOOLS_PATH) $(VENV)/bin/python tools/bench/$$name.py --build $(BUILD) || exit; done

C_FILES := $(shell find neox tests tools -name '*.[ch]')
NEEDS_CUDA := neox/backend/cuda/% neox/comm/nccl_transport.c tests/cuda_sim/% tests/support/cuda_sim/%
TIDY_TARGETS := $(addprefix tidy/,$(filter-out $(if $(NVCC),,$(NEEDS_CUDA)),$(filter %.c,$(C_FILES))))

# How many paths the analyzer follows through a function. Its own 225000 takes five times as long.
TIDY_NODES ?= 40000
TIDY_DEPTH = -Xclang -analyzer-config -Xclang max-nodes=$(TIDY_NODES)

$(KERNEL_SOURCES:%=tidy/%): TIDY_FLAGS := -DKERNEL_SET=portable
$(TIDY_TARGETS): tidy/%: | $(GENERATED_HEADERS)
	@output=$$(clang-tidy --quiet $* -- $(LANGUAGE) -Itests -Itests/support $(TIDY_DEPTH) \
	    $(TIDY_FLAGS) 2>&1) || { echo "$$output"; exit 1; }

lint: lint-c lint-scripts

lint-c:
	@tools/packages.sh install $(PACKAGE_GROUPS) test lint
	@clang-format --dry-run --Werror $(C_FILES)
	@+$(MAKE_QUIETLY) --keep-going $(TIDY_TARGETS)

lint-scripts:
	@tools/packages.sh install python lint
	@+$(MAKE_QUIETLY) $(VENV)/peers.installed
	@+$(MAKE_QUIETLY) $(VENV)/lint.installed
	shellcheck tools/*.sh docker/*.sh neox/cli/*.bash configs/clusters/* .ci/run
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy --strict tools/*_bridge.py tools/bench tools/gpu_check tools/workloads

.PHONY: unit-tests test test-peers test-slurm test-arm bench lint lint-c lint-scripts $(TIDY_TARGETS)
