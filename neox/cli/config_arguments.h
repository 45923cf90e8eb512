// The command line of every command that takes CONFIG... as its operands.
#ifndef NEOX_CLI_CONFIG_ARGUMENTS_H
#define NEOX_CLI_CONFIG_ARGUMENTS_H

#include "cli/command.h"
#include "config/config.h"

// Rows for a command's table of flags: {CONFIG_FLAGS, {"--json", ...}, {0}}.
// clang-format off
#define CONFIG_FLAGS                                                                               \
    {"--set", FLAG_REPEATED, "KEY=VALUE", "set a config key; KEY may be dotted, VALUE is YAML"},   \
    {"--conf-dir", FLAG_VALUE, "DIR", "the folder that holds the CONFIG files", .alias = "-d"},    \
    {"--hostfile", FLAG_VALUE, "FILE", "the file that lists machines to run on", .alias = "-H",    \
     .key = "hostfile"},                                                                           \
    {"--iteration", FLAG_VALUE, "N", "load the checkpoint of step N instead of the latest",        \
     .key = "iteration"}
#define LOAD_FLAG                                                                                  \
    {"--load", FLAG_VALUE, "MODEL", "a checkpoint, a Hugging Face folder, or hf:OWNER/NAME",       \
     .key = "load"}
// clang-format on

// config_load on the operands, the flags above, and every flag that has a key.
bool config_from_arguments(const Arguments *arguments, ConfigPurpose purpose, Config *config,
                           Error *error);

// The same, as though each of `more` came in a last --set.
bool config_from_arguments_with(const Arguments *arguments, Words more, ConfigPurpose purpose,
                                Config *config, Error *error);

// The first of the files that can be read only once, or NULL.
const char *config_find_pipe(const Arguments *arguments);

#endif
