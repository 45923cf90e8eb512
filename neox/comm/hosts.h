// What job.c needs of MPI. Internal to comm/. MPI's own errors end the job, with its own message.
#ifndef NEOX_COMM_HOSTS_H
#define NEOX_COMM_HOSTS_H

#include "comm/job.h"

typedef struct {
    bool (*start)(Job *job, Error *error);
    void (*stop)(int abort_status); // with 0, collective; harmless if never started
    int (*count_local_cores)(void); // that any rank on this machine may run on
    int (*minimum)(int value);
    void (*sum)(int64_t *values, int count);
    void (*merge)(void *bytes, size_t size);
    void (*divide)(int part);
    bool (*any_in_part)(bool vote);
    void (*broadcast)(void *bytes, int size, int root);
    void (*send_to_first)(const void *bytes, size_t size);
    void (*receive)(int rank, Text *text);
    char *(*describe)(void);
} Hosts;

extern const Hosts *const hosts; // NULL in a build without MPI

#endif
