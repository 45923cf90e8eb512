// The first line as a filter and as Slurm's list of nodes, and the rest as a hostfile.
#include "fuzz.h"

#include <string.h>

#include "base/text.h"
#include "config/hosts.h"

static void check_names(HostList *hosts) {
    for (int64_t i = 0; i < hosts->count; i++) {
        const char *name = hosts->items[i].name;
        FUZZ_REQUIRE(name[0] && name[0] != '-' && !strpbrk(name, " \t\r\n,:;$`'\"\\|&<>()*?@"));
    }
    hosts_free(hosts);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const uint8_t *rest = memchr(data, '\n', size);
    if (!rest)
        return 0;
    char *first = string_format("%.*s", (int)(rest - data), (const char *)data);
    HostList hosts = {0};
    Error error;
    if (hosts_read_file(fuzz_file(rest, size - (size_t)(rest - data)), &hosts, &error))
        hosts_filter(&hosts, first, size % 2, &error);
    check_names(&hosts);

    setenv("SLURM_JOB_NODELIST", first, true);
    hosts_read_slurm(&hosts, &error);
    check_names(&hosts);
    free(first);
    return 0;
}
