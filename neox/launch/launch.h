// Starting the ranks of a job on this machine, through Open MPI's mpirun.
#ifndef NEOX_LAUNCH_LAUNCH_H
#define NEOX_LAUNCH_LAUNCH_H

#include <stddef.h>

#include "base/error.h"

// A program and its arguments, ending with NULL. They are never seen by a shell.
typedef struct {
    char **words;
    size_t count;
} CommandLine;

// The command that runs this executable with `arguments` as so many ranks.
bool launch_prepare(CommandLine *command, int64_t ranks, const char *const *arguments, size_t count,
                    Error *error);
void launch_free(CommandLine *command);

// Quoted, so that it can be pasted into a shell. The caller frees it.
char *launch_describe(const CommandLine *command);

// Runs it and waits. SIGINT, SIGTERM and SIGUSR1 ask the ranks to save and stop if `can_save`, and
// otherwise end them, as a second SIGINT does. If the ranks failed and have said why, the error has
// their exit status as its kind, and an empty message.
bool launch_run(const CommandLine *command, bool can_save, Error *error);

// Whether this process is a rank that launch_run has started.
bool launch_started_this_process(void);

#endif
