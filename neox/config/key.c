#include "config/key.h"

#include <assert.h>
#include <string.h>

#include "base/text.h"

// The rules look up thousands of names, and the first letter settles nearly every comparison.
static bool is_same(const char *name, const char *other) {
    return name[0] == other[0] && strcmp(name, other) == 0;
}

const Key *key_find(const char *name) {
    for (const Key *key = config_keys; key < config_keys + CONFIG_KEY_COUNT; key++)
        if (is_same(key->name, name) || (key->alias && is_same(key->alias, name)))
            return key;
    return NULL;
}

size_t key_index(const char *name) {
    const Key *key = key_find(name);
    assert(key && "the code names a key that schema.yml lacks");
    return (size_t)(key - config_keys);
}

bool key_is_within(const Key *key, const char *map) {
    return string_starts_with(key->name, map) && key->name[strlen(map)] == '.';
}

const Key *key_find_within(const char *map) {
    for (const Key *key = config_keys; key < config_keys + CONFIG_KEY_COUNT; key++)
        if (key_is_within(key, map))
            return key;
    return NULL;
}

static const char *last_part(const char *name) {
    const char *dot = strrchr(name, '.');
    return dot ? dot + 1 : name;
}

const char *key_nearest(const char *name) {
    static const char *const maps[] = {
        "optimizer",    "optimizer.params", "zero_optimization",  "fp16", "bf16", "lora",
        "rope_scaling", "sparsity_config",  "curriculum_learning"};
    const char *names[CONFIG_KEY_COUNT + COUNT_OF(maps)];
    for (size_t i = 0; i < CONFIG_KEY_COUNT; i++) {
        names[i] = config_keys[i].name;
        if (strcmp(last_part(names[i]), last_part(name)) == 0)
            return names[i];
    }
    memcpy(names + CONFIG_KEY_COUNT, maps, sizeof maps);
    return string_nearest(name, names, COUNT_OF(names));
}
