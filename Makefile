BUILD ?= build
VENV ?= .venv
CFLAGS ?= -O2 -g
LIBRARIES := yaml-0.1 jansson zlib libxxhash libpcre2-8 libutf8proc

WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wformat=2 -Wvla \
            -Wno-missing-field-initializers $(if $(WERROR),-Werror)
SANITIZERS := $(if $(SANITIZE),-fsanitize=address$(,)undefined -fno-sanitize-recover=all)
, := ,
ifdef SANITIZE
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all
endif
LANGUAGE := -std=c11 -D_GNU_SOURCE -fopenmp -Ineox -I$(BUILD)/generated
COMPILE = $(CC) $(LANGUAGE) $(WARNINGS) $(SANITIZERS) $(CPPFLAGS) $(CFLAGS) -MMD -MP
LINK = $(CC) -fopenmp $(SANITIZERS) $(CFLAGS) $(LDFLAGS)
LDLIBS += $(shell pkg-config --libs $(LIBRARIES)) -lm

SOURCES := $(filter-out neox/cli/% neox/config/generator/%,$(wildcard neox/*/*.c neox/*/*/*.c))
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o)
CLI_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(wildcard neox/cli/*.c))
UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/*/test_*.c))
GENERATED_HEADERS :=

all: $(BUILD)/neox
-include neox/config/rules.mk

$(BUILD)/neox: $(CLI_OBJECTS:$(BUILD)/%=$(BUILD)/objects/%) $(BUILD)/libneox.a
	$(LINK) -o $@ $^ $(LDLIBS)

$(BUILD)/libneox.a: $(OBJECTS:$(BUILD)/%=$(BUILD)/objects/%) $(GENERATED_OBJECTS)
	rm -f $@ && $(AR) rcs $@ $^

$(BUILD)/objects/%.o: %.c | $(GENERATED_HEADERS)
	@mkdir -p $(@D)
	$(COMPILE) -c -o $@ $<

$(BUILD)/tests/%: $(BUILD)/objects/tests/%.o $(BUILD)/libneox.a
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ $(LDLIBS) -lcmocka

$(BUILD)/objects/tests/%.o: CPPFLAGS += -Itests
unit-tests: $(UNIT_TESTS)
.SECONDARY:
-include $(shell find $(BUILD) -name '*.d' 2>/dev/null)
