#include "cli/dataset_summary.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"

void summary_start(const char *prefix) {
    printf("%s.bin and .idx\n", prefix);
}

void summary_line(const char *name, const char *value) {
    printf("  %-25s %15s\n", name, value);
}

void summary_count(const char *name, int64_t count) {
    if (count > 0)
        summary_line(name, label_count(count).text);
}

void summary_percent(const char *name, double share) {
    Label percent;
    snprintf(percent.text, sizeof percent.text, "%.1f%%", 100 * share);
    summary_line(name, percent.text);
}

void summary_key(const char *key, const char *path) {
    json_t *string = json_string_nocheck(path);
    char *quoted = json_dumps(string, JSON_ENCODE_ANY); // NULL if the path is not UTF-8
    printf("  \"%s\": %s,\n", key, quoted ? quoted : path);
    free(quoted);
    json_decref(string);
}
