// What differs between launchers: a row for each. Internal to launch/.
#ifndef NEOX_LAUNCH_LAUNCHERS_H
#define NEOX_LAUNCH_LAUNCHERS_H

#include "launch/launch.h"

// A command line is PROGRAM OPTIONS launcher_args GROUP neox ARGUMENTS. Where hosts differ in their
// GPUs, what follows launcher_args is repeated for each host, with a colon between.
typedef struct {
    const char *program;
    const char *remedy; // if the program is missing
    void (*add_options)(CommandLine *command, const Config *config);
    void (*add_group)(CommandLine *command, const HostList *hosts);
} Launcher;

const Launcher *launcher_for(LauncherKind kind);

void command_add(CommandLine *command, const char *format, ...) PRINTF_LIKE(2, 3);

#endif
