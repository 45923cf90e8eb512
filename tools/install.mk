# Installing, and the source tarball.
PREFIX ?= /usr/local
VERSION := $(shell sed -n 's/.*NEOX_VERSION "\(.*\)"/\1/p' neox/base/version.h)
TARBALL = $(BUILD)/neox-$(VERSION).tar.gz

# Through the environment, so that any folder's name arrives as it is.
install uninstall: export NEOX_PREFIX = $(PREFIX)
install uninstall: export NEOX_DESTDIR = $(DESTDIR)

install:
	@tools/packages.sh install $(PACKAGE_GROUPS)
	@+$(MAKE_QUIETLY) same-options
	@+$(MAKE_QUIETLY) all
	@tools/install.sh install $(BUILD)

uninstall:
	@tools/install.sh uninstall

# Under sudo, nvcc is often not on the PATH. That must not quietly install a neox without CUDA.
same-options:
	@test ! -e $(BUILD)/neox || echo '$(OPTIONS)' | cmp -s - $(BUILD)/options || { \
	    echo "$(BUILD)/neox was built with: $$(cat $(BUILD)/options)"; \
	    echo 'Installing would build it again with: $(OPTIONS)'; \
	    echo "Give make install the same variables and PATH, or run make with these first."; \
	    exit 1; } >&2

dist:
	@test -e .git || { echo "make dist packs the last commit, so it needs a git clone" >&2; exit 1; }
	@git diff --quiet HEAD || echo "warning: changes that are not committed are left out" >&2
	@mkdir -p $(BUILD)
	@git archive --prefix=neox-$(VERSION)/ --output=$(TARBALL) HEAD
	@echo $(TARBALL)

.PHONY: install uninstall same-options dist
