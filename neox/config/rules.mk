# Everything that is made from schema.yml. The Makefile includes this file.
SCHEMA := neox/config/schema.yml
FROM_SCHEMA := $(BUILD)/generated/config
GENERATED_HEADERS += $(FROM_SCHEMA)/schema.h
GENERATED_OBJECTS += $(FROM_SCHEMA)/schema.o

# The generator runs during the build, so a cross build sets HOST_CC. It is compiled in one step,
# because the ordinary objects wait for its header.
HOST_CC ?= $(CC)
GENERATOR := $(FROM_SCHEMA)/generator
GENERATOR_SOURCES := $(wildcard neox/config/generator/*.c) neox/config/tree.c \
                     $(patsubst %,neox/base/%.c,error file log memory text)

$(GENERATOR): $(GENERATOR_SOURCES) $(wildcard $(GENERATOR_SOURCES:.c=.h) neox/config/generator/*.h)
	@mkdir -p $(@D)
	$(HOST_CC) $(LANGUAGE) $(WARNINGS) -o $@ $(GENERATOR_SOURCES) \
	    $(shell pkg-config --cflags --libs yaml-0.1 jansson) -lm

$(FROM_SCHEMA)/schema.h: $(GENERATOR) $(SCHEMA)
	$(GENERATOR) header $(SCHEMA) $@

$(FROM_SCHEMA)/schema.c: $(GENERATOR) $(SCHEMA)
	$(GENERATOR) table $(SCHEMA) $@

$(FROM_SCHEMA)/schema.o: $(FROM_SCHEMA)/schema.c $(FROM_SCHEMA)/schema.h
	$(COMPILE) -c -o $@ $<

$(FROM_SCHEMA)/config-keys.md: $(GENERATOR) $(SCHEMA)
	$(GENERATOR) reference $(SCHEMA) $@

$(BUILD)/config.schema.json: $(GENERATOR) $(SCHEMA)
	$(GENERATOR) json-schema $(SCHEMA) $@

all: $(FROM_SCHEMA)/config-keys.md $(BUILD)/config.schema.json

.PHONY: docs
docs: $(FROM_SCHEMA)/config-keys.md
	cp $< docs/config-keys.md
