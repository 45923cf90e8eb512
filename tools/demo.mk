# make demo, and the quick build that spares it most of the compiler's time.
#
# The quick build trains on this processor as fast as the full one. It has no CUDA, has only the
# best set of kernels that runs here, and optimizes only the files in HOT. Those objects are the
# full build's own, so a later make does not compile them again.
QUICK := $(BUILD)/quick-neox
HOT ?= backend/cpu/% base/dtype.o base/nf4.o model/initial_values.o tokenizer/encode/%

CPU_FEATURES := $(shell grep -sm1 '^flags' /proc/cpuinfo | tr -d _)
runs_here = $(if $(filter-out $(CPU_FEATURES:%=-m%),$(filter -m%,$(KERNEL_FLAGS_$(1)))),,$(1))
BEST_KERNEL_SET := $(lastword $(foreach set,$(KERNEL_SETS),$(call runs_here,$(set))))

# These names start below $(BUILD)/objects/neox/.
QUICK_OWN := backend/cpu/cpu.o backend/cuda/absent.o cli/commands/env.o comm/nccl_absent.o
QUICK_LEFT_OUT := $(QUICK_OWN) backend/cuda/% comm/nccl_% \
                  $(foreach set,$(filter-out $(BEST_KERNEL_SET),$(KERNEL_SETS)),%.$(set).o)
QUICK_REST := $(filter-out $(QUICK_LEFT_OUT), \
                $(patsubst $(BUILD)/objects/neox/%,%,$(CLI_OBJECTS) $(OBJECTS)))
QUICK_OBJECTS := $(filter $(HOT),$(QUICK_REST)) \
                 $(patsubst %.o,%.quick.o,$(QUICK_OWN) $(filter-out $(HOT),$(QUICK_REST)))

$(QUICK): $(QUICK_OBJECTS:%=$(BUILD)/objects/neox/%) $(GENERATED_OBJECTS)
	$(LINK) -o $@ $^ $(LDLIBS)

$(BUILD)/objects/%.quick.o: %.c $(BUILD)/options | $(GENERATED_HEADERS)
	@mkdir -p $(@D)
	$(COMPILE) -O0 -g0 -DNEOX_QUICK_BUILD -c -o $@ $<

$(BUILD)/objects/neox/cli/commands/env.quick.o: private COMPILE += \
    -DNEOX_OPTIONS='"CUDA=0 $(call describe_options,MPI ONEDNN SANITIZE), the quick build of make demo"'

# $(BUILD)/neox is a link to the quick build, until any other target makes the full one.
IS_QUICK := $(filter $(notdir $(QUICK)),$(shell readlink $(BUILD)/neox))
ifneq ($(IS_QUICK),)
.PHONY: $(BUILD)/neox
endif

quick: $(QUICK) $(BUILD)/config.schema.json
	ln -sf $(notdir $(QUICK)) $(BUILD)/neox

# A full build stays one. CUDA is wanted if it was asked for, or if there is a GPU.
HAS_FULL_BUILD := $(if $(IS_QUICK),,$(wildcard $(BUILD)/neox))
WANTS_CUDA := $(and $(filter-out 0,$(CUDA)), \
                $(or $(filter-out file,$(origin CUDA)),$(wildcard /dev/nvidiactl /dev/dxg)))

demo:
	@tools/packages.sh install $(PACKAGE_GROUPS) $(if $(CORPUS),,demo)
ifneq ($(HAS_FULL_BUILD)$(WANTS_CUDA),)
	@echo "Building $(BUILD)/neox"
	@+$(MAKE_QUIETLY) all
else
	@echo "Building $(BUILD)/neox quickly, for this processor alone. Plain make completes it later."
	@+$(MAKE_QUIETLY) quick
endif
	@tools/demo.sh $(BUILD)

# That the quick build links and runs. To save time, it takes the full build's objects.
test-quick:
	@tools/packages.sh install $(PACKAGE_GROUPS)
	@+$(MAKE_QUIETLY) HOT=% all $(QUICK)
	$(QUICK) env | grep '$(BEST_KERNEL_SET) kernels'
	$(QUICK) selftest --only=ragged

.PHONY: quick demo test-quick
