# make            build/neox; installs nothing
# make demo       build quickly, train a small model and print samples; CORPUS=path for your own text
# make install    into PREFIX (/usr/local); also uninstall, and dist for a source tarball
# make test       the tests
# make test-peers comparisons with PyTorch and Hugging Face
# make bench      speed and memory beside PyTorch and JAX; BENCH=name for one part
# make fuzz       the readers of files under libFuzzer; FUZZ=name, FUZZ_SECONDS=n
# make gpu-check  everything that needs a real GPU, in one report
# make bundle     a folder that takes neox and that check to another machine
# make lint       formatting, linters and types; docs/CONTRIBUTING.md lists the other checks
#
# BUILD=folder  CUDA=0  MPI=0  ONEDNN=0  SANITIZE=1 (ASan and UBSan)  WERROR=1

BUILD ?= build
CFLAGS ?= -O2 -g
PKG_CONFIG ?= pkg-config

all: $(BUILD)/neox

IS_X86 := $(findstring x86_64,$(shell $(CC) -dumpmachine 2>/dev/null || uname -m))
ONEDNN ?= $(if $(IS_X86),1,0)
LIBRARIES := yaml-0.1 jansson zlib libxxhash libpcre2-8 libutf8proc libzstd libarchive nettle \
             snappy liblz4
PACKAGE_GROUPS := build $(if $(filter 1,$(ONEDNN)),onednn)

LANGUAGE := -std=c11 -D_GNU_SOURCE -fopenmp -Ineox -I$(BUILD)/generated
WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wformat=2 -Wvla \
            -Wno-missing-field-initializers $(if $(WERROR),-Werror)
ifdef SANITIZE
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
endif
ifeq ($(ONEDNN),1)
LANGUAGE += -DNEOX_ONEDNN
ONEDNN_LIBRARY := -ldnnl
endif
COMPILE = $(CC) $(LANGUAGE) $(WARNINGS) $(SANITIZERS) $(CPPFLAGS) $(CFLAGS) -MMD -MP
LINK = $(CC) -fopenmp $(SANITIZERS) $(CFLAGS) $(LDFLAGS)
LDLIBS += $(shell $(PKG_CONFIG) --libs $(LIBRARIES)) -lcsv $(ONEDNN_LIBRARY) -ldl -lm

SOURCES := $(filter-out neox/cli/% neox/config/generator/% neox/backend/cuda/% neox/comm/% \
                        neox/backend/cpu/kernels/%, $(wildcard neox/*/*.c neox/*/*/*.c neox/*/*/*/*.c))
OBJECTS := $(SOURCES:%.c=$(BUILD)/objects/%.o)
CLI_OBJECTS := $(patsubst %.c,$(BUILD)/objects/%.o,$(wildcard neox/cli/*.c neox/cli/*/*.c))

# Files that the executable carries. Each becomes a list of bytes, for a C file to include.
CARRIED := $(wildcard neox/report/*.css neox/report/*.js neox/cli/completion.*sh tools/*_bridge.py)
GENERATED_HEADERS += $(patsubst %,$(BUILD)/generated/%.inc,$(CARRIED:neox/%=%))
LIST_BYTES = mkdir -p $(@D) && od -An -v -to1 $< | sed "s/[0-7]\{3\}/'\\\\&',/g" > $@
$(BUILD)/generated/%.inc: neox/%
	$(LIST_BYTES)
$(BUILD)/generated/tools/%.inc: tools/%
	$(LIST_BYTES)

include neox/config/rules.mk
include neox/backend/cpu/rules.mk
include neox/backend/cuda/rules.mk
include neox/comm/rules.mk
include tests/rules.mk
include tests/fuzz/rules.mk
include tests/cuda_sim.mk
include tools/demo.mk
include tools/gpu.mk
include tools/install.mk

$(BUILD)/neox: $(CLI_OBJECTS) $(BUILD)/libneox.a
	$(LINK) -o $@ $^ $(LDLIBS)

$(BUILD)/libneox.a: $(OBJECTS) $(GENERATED_OBJECTS)
	rm -f $@ && $(AR) rcs $@ $^

$(BUILD)/objects/%.o: %.c $(BUILD)/options | $(GENERATED_HEADERS)
	@mkdir -p $(@D)
	$(COMPILE) -c -o $@ $<

# Everything compiled depends on this file, which changes when the options do. Making it is also
# the moment to name any missing package.
OPTIONS := CUDA=$(CUDA) CUDNN=$(CUDNN) NCCL=$(HAS_NCCL) MPI=$(MPI) \
           $(CC) $(LANGUAGE) $(SANITIZERS) $(CPPFLAGS) $(CFLAGS)
$(BUILD)/options: FORCE
	@CC='$(CC)' tools/packages.sh check $(PACKAGE_GROUPS)
	@mkdir -p $(@D)
	@echo '$(OPTIONS)' | cmp -s - $@ || echo '$(OPTIONS)' > $@

# What `neox env` says of the build.
describe_options = $(foreach name,$(1),$(name:HAS_%=%)=$(if $(filter-out 0,$($(name))),1,0))
$(BUILD)/objects/neox/cli/commands/env.o: private COMPILE += \
    -DNEOX_OPTIONS='"$(call describe_options,CUDA CUDNN HAS_NCCL MPI ONEDNN SANITIZE)"'

# For targets that install packages first, and so cannot list the build as a prerequisite.
MAKE_QUIETLY = $(MAKE) --no-print-directory -s $(if $(findstring -j,$(MAKEFLAGS)),,-j$(shell nproc))

clean:
	rm -rf $(BUILD)

.PHONY: all clean FORCE
.SECONDARY:
.DELETE_ON_ERROR:
-include $(shell find $(BUILD)/objects -name '*.d' 2>/dev/null)
