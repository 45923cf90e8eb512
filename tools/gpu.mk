# Checking the CUDA back end on a GPU, and a folder that takes that check to another machine.
PYTHON ?= python3
TOOLS_PATH = PYTHONPATH="tools$${PYTHONPATH:+:$$PYTHONPATH}"

# Without the dictionary the check trains on the manual, and says so.
gpu-check:
	@tools/packages.sh install $(PACKAGE_GROUPS)
	@tools/packages.sh install gcide || true
	@+$(MAKE_QUIETLY) all
	@$(TOOLS_PATH) $(PYTHON) -m gpu_check --neox $(BUILD)/neox --report $(BUILD)/gpu-check.md \
	    $(GPU_CHECK_FLAGS)

# The bundle's executable has a build folder of its own, as oneDNN alone would fill the bundle.
bundle:
	@tools/packages.sh install $(PACKAGE_GROUPS) bundle gcide
	@+$(MAKE_QUIETLY) all
	@+$(MAKE_QUIETLY) BUILD=$(BUILD)/relocatable BUNDLE_OF=$(BUILD) ONEDNN=0 MPI=0 \
	    $(BUILD)/relocatable/neox
	@tools/bundle.sh $(BUILD)/relocatable/neox $(BUILD)/bundle

ifdef BUNDLE_OF
# An RPATH, unlike a RUNPATH, also serves the libraries' own needs and outranks LD_LIBRARY_PATH.
override LDFLAGS += -Wl,--disable-new-dtags,-rpath,'$$ORIGIN/../lib'

# The shared libarchive brings 35 MB of XML and Unicode libraries, for formats that we do not read.
LDLIBS := $(patsubst -larchive,-l:libarchive.a,$(LDLIBS)) -llzma -llz4 -lbz2 -lzstd -lz

# Few objects depend on ONEDNN or MPI, and the main build lends the others.
OWN_OBJECTS := $(addprefix $(BUILD)/objects/neox/,backend/cpu/onednn.o cli/commands/env.o comm/mpi_%)
LENT_OBJECTS := $(filter-out $(OWN_OBJECTS),$(OBJECTS) $(CLI_OBJECTS))
$(LENT_OBJECTS): $(BUILD)/%: $(BUNDLE_OF)/%
	@mkdir -p $(@D)
	cp $< $@
endif

test-bundle: bundle
	@tools/packages.sh install python
	@+$(MAKE_QUIETLY) $(VENV)/test.installed
	$(PYTEST) tests/tools

.PHONY: gpu-check bundle test-bundle
