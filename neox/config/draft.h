// A config on its way in. Internal to config/.
//
// Three stages fill a Draft: merge.c finds the node that each key is given, value.c turns nodes
// into fields, and rules/ derives the rest and checks keys against each other. No stage stops at a
// problem, so that the user sees them all at once. load.c runs the stages.
#ifndef NEOX_CONFIG_DRAFT_H
#define NEOX_CONFIG_DRAFT_H

#include "config/config.h"
#include "config/key.h"
#include "config/tree.h"

#define COMMAND_LINE "command line"

typedef struct {
    const char *where;  // "run.yml:12"; NULL unless it was given
    const char *rule;   // NULL unless it was derived
    const char *source; // NULL unless it stands for a key of Accelerate's or DeepSpeed's
} Origin;

// What a Config keeps beside its fields.
struct ConfigRecord {
    Origin origins[CONFIG_KEY_COUNT];
    HostList hosts;
    void **blocks; // everything that the Config owns
    size_t block_count;
    bool has_parent;
};

// A file's hold on a top-level key.
typedef struct {
    const Node *root;
    const char *where;
    bool wrote_map;
} Claim;

// A number from a DeepSpeed file that means something only beside other keys' values.
typedef struct {
    double value;
    const char *where; // NULL if there is none
} LateValue;

typedef struct {
    Config *config;
    const char *name; // of its sources together, for a problem that has no line
    bool is_stored;   // it was resolved before, perhaps by another version
    Config parent;    // the model in `load`, if it was read
    unsigned (*usual_lora_targets)(const ModelConfig *model); // see inherit.h; may be NULL
    bool lacks_model; // its shape is in `load`, which is not here
    Machine machine;
    const Node *given[CONFIG_KEY_COUNT];
    Node supplied[CONFIG_KEY_COUNT]; // by `load`, or as fine-tuning's defaults
    bool invalid[CONFIG_KEY_COUNT];
    Claim claims[CONFIG_KEY_COUNT];          // a map's is that of its first key
    const char *conflicts[CONFIG_KEY_COUNT]; // problems, unless an override settles them
    LateValue warmup_steps, min_lr_ratio;
    bool shards_by_machine; // FSDP's hybrid strategies
    Text problems;
    int problem_count;
    Text without_effect; // names, for the notice
} Draft;

// draft.c

void *config_keep(Config *config, void *block); // hands it to config_free, and returns it

void draft_problem(Draft *draft, const char *format, ...) PRINTF_LIKE(2, 3);
bool draft_is_full(const Draft *draft); // further problems are dropped

// Records "WHERE: KEY is VALUE; ..." and marks the key invalid, so that no later rule repeats it.
void draft_reject(Draft *draft, const char *key, const char *format, ...) PRINTF_LIKE(3, 4);

void draft_note_no_effect(Draft *draft, const char *name);

// Prints the notice, or fails with the problems. Either way it releases the draft's own memory.
bool draft_close(Draft *draft, Error *error);

// A user's words made safe for one line of a message: cut short, and with no control characters.
typedef struct {
    char text[128];
} Excerpt;

Excerpt excerpt_text(const char *text);
Excerpt excerpt_node(const Node *node);

// merge.c. The nodes must outlive the draft.

bool merge_document(Draft *draft, const Node *root, const char *name); // false if it is no map
void merge_override(Draft *draft, const char *key, const Node *value);
void merge_report_conflicts(Draft *draft);
// Whether the map of that name is a feature's, and the node is empty or has `enabled: false`.
bool merge_is_feature_off(const char *map, const Node *node);

// inherit.c. False if `load` was needed and could not be read, which leaves keys unknown.

bool inherit_from_load(Draft *draft, const ConfigSources *sources, ConfigPurpose purpose);
void inherit_finish(Draft *draft, ConfigPurpose purpose); // after the rules

// feature.c

bool key_tunes_feature(const Key *key);
bool feature_is_off(const Draft *draft, const Key *key); // once every other key has been read
bool feature_has_map(const char *map); // whether a feature's keys are nested under that name

// value.c

void read_values(Draft *draft);
// For a key that works, but that the rest of this config leaves with nothing to do.
void note_unused(Draft *draft, const char *key);
bool value_is_default(const Key *key, const Node *node);
bool values_agree(const Key *key, const Node *first, const Node *second);
bool parse_number(const char *text, double *number);
bool parse_bool(const char *text, bool *value);

// rules/apply.c

void apply_rules(Draft *draft, ConfigPurpose purpose);

// field.c: a working key's field, whatever its type and shape.

typedef struct {
    void *items;
    int64_t count;
} Elements; // laid out as IntList and its kin are

size_t field_element_size(const Key *key);
void field_store(Config *config, const Key *key, Elements elements); // a list keeps `items`

#endif
