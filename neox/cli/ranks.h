// Running a command as the ranks that its config asks for: in this process, in those of a launcher
// that it starts, or as one of a launcher's that it finds itself in.
#ifndef NEOX_CLI_RANKS_H
#define NEOX_CLI_RANKS_H

#include "cli/config_arguments.h"

// A row for the command's table of flags.
#define DRY_RUN_FLAG                                                                               \
    { "--dry-run", FLAG_SWITCH, NULL, "print the launcher's command line; start nothing" }

typedef bool RankWork(const Arguments *arguments, Config *config, Error *error);

// Loads the config, and has every rank do the work.
bool ranks_run(const Arguments *arguments, ConfigPurpose purpose, RankWork *work, Error *error);

#endif
