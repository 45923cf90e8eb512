#include "backend/cpu/host_memory.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"

// What follows `label` on its line of a kernel file, or NULL. The caller frees it.
static char *read_after(const char *path, const char *label) {
    Text text = {0};
    Error ignored;
    const char *found = file_read(path, 1 << 20, &text, &ignored) ? strstr(text.data, label) : NULL;
    const char *rest = found ? found + strlen(label) : NULL;
    char *line = rest ? string_format("%.*s", (int)strcspn(rest, "\n"), rest) : NULL;
    text_free(&text);
    return line;
}

static int64_t read_limit(const char *path, const char *label, int64_t unit) {
    char *line = read_after(path, label);
    int64_t value = line ? strtoll(line, NULL, 10) : 0;
    free(line);
    return value > 0 ? value * unit : INT64_MAX;
}

int64_t host_memory_available(void) {
    int64_t available = read_limit("/proc/meminfo", "MemAvailable:", 1024);
    char *group = read_after("/proc/self/cgroup", "0::");
    while (group) {
        char *path = string_format("/sys/fs/cgroup%s/memory.max", group);
        available = min_i64(available, read_limit(path, "", 1));
        free(path);
        char *slash = strrchr(group, '/');
        if (!slash)
            break;
        *slash = '\0';
    }
    free(group);
    return available;
}
