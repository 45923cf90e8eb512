// One config of ours, Accelerate's or DeepSpeed's, beside a model. What loads must load again.
#include "fuzz.h"

#include <string.h>

#include "base/log.h"
#include "config/config.h"

static bool load(const char *path, size_t override_count, Config *config) {
    // No other file is opened, whatever the input names.
    static const char *const overrides[] = {"hostfile=", "num_layers=4", "hidden_size=64",
                                            "num_attention_heads=4", "max_position_embeddings=32"};
    Error error;
    return config_load(&(ConfigSources){&path, 1, overrides, override_count}, CONFIG_FOR_SHOW,
                       config, &error);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    log_set_quiet(true);
    Config config, again;
    if (memmem(data, size, "config_file", 11) || !load(fuzz_file(data, size), 5, &config))
        return 0;
    Text yaml = {0};
    config_to_yaml(&config, &yaml);
    FUZZ_REQUIRE(load(fuzz_file((const uint8_t *)yaml.data, yaml.length), 0, &again));
    text_free(&yaml);
    config_free(&again);
    config_free(&config);
    return 0;
}
