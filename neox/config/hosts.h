// The machines that a job may use, from a hostfile or from a scheduler's environment.
//
// Every name that these functions return is made of letters, digits, dots, dashes and underscores,
// and starts with no dash, so that neither a launcher nor ssh can take it for anything else.
#ifndef NEOX_CONFIG_HOSTS_H
#define NEOX_CONFIG_HOSTS_H

#include <stdint.h>

#include "base/error.h"

enum {
    MAX_HOSTS = 8192,
    MAX_SLOTS = 1024,
};

typedef struct {
    char *name;    // NULL where the launcher chooses: this machine, or any of a scheduler's
    int64_t ranks; // 0 if the source does not say
    char *devices; // "0,2", if include or exclude picked among its GPUs
} Host;

typedef struct {
    Host *items;
    int64_t count;
    bool is_allocated; // a scheduler has granted them already
} HostList;

// Each adds to a list that starts as {0}, and that the caller frees whatever they return.
bool hosts_read_file(const char *path, HostList *hosts, Error *error);
bool hosts_read_slurm(HostList *hosts, Error *error); // adds none outside of a job
bool hosts_read_lsf(HostList *hosts, Error *error);   // likewise

Host *hosts_add(HostList *hosts, const char *name, int64_t ranks);
void hosts_free(HostList *hosts);

// Keeps only, or drops, the hosts and slots that "HOST[:SLOT,...]@..." names. The error is advice,
// to follow the key and its value.
bool hosts_filter(HostList *hosts, const char *filter, bool keeps, Error *error);

// Drops all but the first so many.
void hosts_truncate(HostList *hosts, int64_t count);

int64_t hosts_count_ranks(const HostList *hosts);

// The number of ranks on each host, or 0 if they differ.
int64_t hosts_ranks_each(const HostList *hosts);

#endif
