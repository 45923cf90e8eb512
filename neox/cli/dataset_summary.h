// The lines in which commands describe a dataset, on stdout.
#ifndef NEOX_CLI_DATASET_SUMMARY_H
#define NEOX_CLI_DATASET_SUMMARY_H

#include <stdint.h>

void summary_start(const char *prefix);
void summary_line(const char *name, const char *value);
void summary_count(const char *name, int64_t count); // nothing for 0
void summary_percent(const char *name, double share);

// A line to paste into a config.
void summary_key(const char *key, const char *path);

#endif
