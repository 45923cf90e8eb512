#include "config/hosts.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/file.h"
#include "base/memory.h"
#include "config/draft.h"

enum {
    MAX_NAME_LENGTH = 255,
    MAX_HOSTFILE_BYTES = 16 << 20,
};

static const char blanks[] = " \t\r";

Host *hosts_add(HostList *hosts, const char *name, int64_t ranks) {
    hosts->items = array_make_space(hosts->items, (size_t)hosts->count, sizeof(Host));
    hosts->items[hosts->count] = (Host){name ? string_format("%s", name) : NULL, ranks};
    return &hosts->items[hosts->count++];
}

void hosts_truncate(HostList *hosts, int64_t count) {
    for (; hosts->count > count; hosts->count--) {
        free(hosts->items[hosts->count - 1].name);
        free(hosts->items[hosts->count - 1].devices);
    }
}

void hosts_free(HostList *hosts) {
    hosts_truncate(hosts, 0);
    free(hosts->items);
    *hosts = (HostList){0};
}

int64_t hosts_count_ranks(const HostList *hosts) {
    int64_t ranks = 0;
    for (int64_t i = 0; i < hosts->count; i++)
        ranks += hosts->items[i].ranks;
    return ranks;
}

int64_t hosts_ranks_each(const HostList *hosts) {
    for (int64_t i = 1; i < hosts->count; i++)
        if (hosts->items[i].ranks != hosts->items[0].ranks)
            return 0;
    return hosts->count ? hosts->items[0].ranks : 0;
}

static Host *find_host(const HostList *hosts, const char *name) {
    for (int64_t i = hosts->count; i-- > 0;)
        if (strcmp(hosts->items[i].name, name) == 0)
            return &hosts->items[i];
    return NULL;
}

static bool add_checked(HostList *hosts, const char *name, int64_t ranks, Error *error) {
    size_t length = 0;
    while (isalnum((unsigned char)name[length]) || (name[length] && strchr("._-", name[length])))
        length++;
    if (!length || name[length] || name[0] == '-' || length > MAX_NAME_LENGTH)
        return fail_input(error, "'%s' is not a host name; give letters, digits, dots and dashes%s",
                          excerpt_text(name).text,
                          strchr(name, '@') ? ", and put the user in ~/.ssh/config" : "");
    if (hosts->count == MAX_HOSTS)
        return fail_input(error, "there are more than %d hosts", MAX_HOSTS);
    hosts_add(hosts, name, ranks);
    return true;
}

// Reads the digits at *text and moves past them. -1 if there are none, or more than any count has.
static int64_t take_number(const char **text) {
    size_t digits = strspn(*text, "0123456789");
    int64_t number = digits && digits < 10 ? strtol(*text, NULL, 10) : -1;
    *text += digits;
    return number;
}

static bool take_word(const char **text, const char *word) {
    bool found = string_starts_with(*text, word);
    *text += found ? strlen(word) : 0;
    *text += strspn(*text, blanks);
    return found;
}

// "HOST slots=N", "HOST:N" or "HOST", without its comment and leading blanks.
static bool read_host_line(char *line, HostList *hosts, Error *error) {
    size_t name_length = strcspn(line, " \t\r:");
    const char *rest = line + name_length;
    rest += strspn(rest, blanks);
    int64_t slots = 0;
    if (*rest) {
        bool is_count =
            take_word(&rest, ":") || (take_word(&rest, "slots") && take_word(&rest, "="));
        slots = is_count ? take_number(&rest) : -1;
        if (slots < 1 || slots > MAX_SLOTS || rest[strspn(rest, blanks)])
            return fail_input(error, "cannot read '%s'; write HOST slots=N, with N from 1 to %d",
                              excerpt_text(line).text, MAX_SLOTS);
    }
    line[name_length] = '\0';
    if (find_host(hosts, line))
        return fail_input(error, "%s is listed twice; give it one line, with slots=N", line);
    return add_checked(hosts, line, slots, error);
}

static bool read_lines(const char *path, bool (*read_line)(char *, HostList *, Error *),
                       HostList *hosts, Error *error) {
    Text contents = {0};
    text_append(&contents, "", 0);
    bool ok = file_read(path, MAX_HOSTFILE_BYTES, &contents, error);
    if (ok && strlen(contents.data) != contents.length)
        ok = fail_input(error, "%s holds zero bytes; save it as UTF-8 text", path);
    char *rest = contents.data + (string_starts_with(contents.data, "\uFEFF") ? 3 : 0);
    const char *line_end = strchr(rest, '\n') ? "\n" : "\r";
    for (int number = 1; ok && rest; number++) {
        char *line = strsep(&rest, line_end);
        line += strspn(line, blanks);
        line[strcspn(line, "#\r")] = '\0';
        ok = !*line || read_line(line, hosts, error) || fail_within(error, "%s:%d", path, number);
    }
    text_free(&contents);
    return ok && (hosts->count || fail_input(error, "%s lists no host; write HOST slots=N", path));
}

bool hosts_read_file(const char *path, HostList *hosts, Error *error) {
    return read_lines(path, read_host_line, hosts, error);
}

static bool read_slot_line(char *line, HostList *hosts, Error *error) {
    Host *host = find_host(hosts, line);
    if (host)
        host->ranks++;
    return host || add_checked(hosts, line, 1, error);
}

// The file has a line for each core. The launch node comes first, with one line, and runs no ranks.
bool hosts_read_lsf(HostList *hosts, Error *error) {
    const char *path = getenv("LSB_DJOB_HOSTFILE");
    HostList listed = {0};
    bool ok = !path || read_lines(path, read_slot_line, &listed, error) ||
              fail_within(error, "LSB_DJOB_HOSTFILE");
    bool has_launch_node = listed.count > 1 && listed.items[0].ranks == 1;
    for (int64_t i = has_launch_node; i < listed.count; i++)
        hosts_add(hosts, listed.items[i].name, 0);
    hosts->is_allocated = path != NULL;
    hosts_free(&listed);
    return ok;
}

// Adds `stem` followed by each name that a pattern such as "a[01-03,07]b" stands for.
static bool expand_pattern(const char *stem, const char *pattern, HostList *hosts, Error *error) {
    int plain = (int)strcspn(pattern, "[");
    const char *range = pattern + plain, *end = strchr(range, ']');
    if (!end || strlen(stem) > MAX_NAME_LENGTH) {
        char *name = string_format("%s%s", stem, pattern);
        bool ok = add_checked(hosts, name, 0, error);
        free(name);
        return ok;
    }
    bool ok = true;
    while (ok && range < end) {
        const char *digits = ++range;
        int64_t first = take_number(&range);
        int width = (int)(range - digits);
        int64_t last = take_word(&range, "-") ? take_number(&range) : first;
        if (first < 0 || last < first || (*range != ',' && range != end))
            return fail_input(error, "cannot read the range in '%s'", excerpt_text(pattern).text);
        for (; ok && first <= last; first++) {
            char *longer = string_format("%s%.*s%0*" PRId64, stem, plain, pattern, width, first);
            ok = expand_pattern(longer, end + 1, hosts, error);
            free(longer);
        }
    }
    return ok;
}

// "4(x2),1" is 4, 4 and 1.
static void read_task_counts(const char *counts, HostList *hosts) {
    for (int64_t next = 0; counts && isdigit((unsigned char)*counts);
         counts += strspn(counts, "),")) {
        int64_t tasks = take_number(&counts);
        int64_t repeats = take_word(&counts, "(x") ? take_number(&counts) : 1;
        for (; repeats > 0 && next < hosts->count; repeats--)
            hosts->items[next++].ranks = max_i64(tasks, 0);
    }
}

bool hosts_read_slurm(HostList *hosts, Error *error) {
    const char *list = getenv("SLURM_JOB_NODELIST"), *tasks = getenv("SLURM_NTASKS");
    hosts->is_allocated = list != NULL;
    bool ok = true;
    while (ok && list && *list) {
        size_t length = 0;
        while (list[length] && list[length] != ',')
            length += list[length] == '[' ? strcspn(list + length, "]") : 1;
        char *pattern = string_format("%.*s", (int)length, list);
        ok = expand_pattern("", pattern, hosts, error) || fail_within(error, "SLURM_JOB_NODELIST");
        free(pattern);
        list += length + (list[length] == ',');
    }
    // One task on each node is how scripts ask for a launcher of their own, not for one rank.
    if (ok && tasks && take_number(&tasks) > hosts->count)
        read_task_counts(getenv("SLURM_TASKS_PER_NODE"), hosts);
    return ok;
}

static bool pick_slots(Host *host, const char *list, bool keeps, Error *error) {
    int64_t limit = host->ranks ? min_i64(host->ranks, MAX_SLOTS) : MAX_SLOTS;
    if (!host->ranks && !keeps)
        return fail_input(error, "how many slots %s has is not known; use include", host->name);
    bool named[MAX_SLOTS] = {0};
    do {
        list += strspn(list, blanks);
        int64_t slot = take_number(&list);
        if (slot < 0 || slot >= limit || (*list && *list != ','))
            return fail_input(error, "give the slots of %s as numbers from 0 to %" PRId64 ": %s:0",
                              host->name, limit - 1, host->name);
        named[slot] = true;
    } while (take_word(&list, ","));

    Text devices = {0};
    host->ranks = 0;
    for (int slot = 0; slot < limit; slot++)
        if (named[slot] == keeps)
            text_printf(&devices, "%s%d", host->ranks++ ? "," : "", slot);
    host->devices = devices.data;
    return true;
}

static bool fail_unknown_host(const HostList *hosts, const char *name, Error *error) {
    const char **names = memory_new((size_t)hosts->count, sizeof *names);
    for (int64_t i = 0; i < hosts->count; i++)
        names[i] = hosts->items[i].name;
    const char *nearest = string_nearest(name, names, (size_t)hosts->count);
    error_set(error, ERROR_INPUT,
              "'%s' is not among the job's hosts, such as %s; write HOST or HOST:0,1, joined by @",
              excerpt_text(name).text, nearest ? nearest : names[0]);
    free(names);
    return false;
}

// Leaves in `named` whether each host came up in the filter.
static bool apply_filter(HostList *hosts, char *filter, bool keeps, bool *named, Error *error) {
    while (filter) {
        char *slots = strsep(&filter, "@");
        const char *name = strsep(&slots, ":");
        Host *host = find_host(hosts, name);
        if (!host)
            return fail_unknown_host(hosts, name, error);
        if (named[host - hosts->items])
            return fail_input(error, "it names %s twice; join its slots with commas", name);
        named[host - hosts->items] = true;
        if (slots && !pick_slots(host, slots, keeps, error))
            return false;
    }
    return true;
}

bool hosts_filter(HostList *hosts, const char *filter, bool keeps, Error *error) {
    char *copy = string_format("%s", filter);
    bool *named = memory_new((size_t)hosts->count, sizeof *named);
    bool ok = apply_filter(hosts, copy, keeps, named, error);
    int64_t kept = 0;
    for (int64_t i = 0; ok && i < hosts->count; i++) {
        Host host = hosts->items[i];
        if (named[i] == keeps || host.devices) {
            hosts->items[i] = hosts->items[kept];
            hosts->items[kept++] = host;
        }
    }
    if (ok)
        hosts_truncate(hosts, kept);
    free(named);
    free(copy);
    return ok && (kept || fail_input(error, "that leaves no slot to run on"));
}
