// Runs a test inside an empty folder of its own.
#ifndef NEOX_TESTS_CHECKPOINT_SCRATCH_H
#define NEOX_TESTS_CHECKPOINT_SCRATCH_H

#include "unit.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "checkpoint/listing.h"

static Error error;

static inline int enter_scratch(void **state) {
    const char *parent = getenv("TMPDIR");
    *state = string_format("%s/neox-test-XXXXXX", parent ? parent : "/tmp");
    return mkdtemp(*state) ? chdir(*state) : -1;
}

static inline int leave_scratch(void **state) {
    bool ok = chdir("/") == 0 && folder_remove(*state, &error);
    free(*state);
    return ok ? 0 : -1;
}

#define scratch_test(name) cmocka_unit_test_setup_teardown(name, enter_scratch, leave_scratch)

static inline void expect_names(const char *folder, const char *expected) {
    Listing listing;
    assert_true(listing_read(&listing, folder, ERROR_RUN, &error));
    Text names = {0};
    text_append(&names, "", 0);
    for (int i = 0; i < listing.count; i++)
        text_printf(&names, "%s%s", i ? " " : "", listing.entries[i]->d_name);
    assert_string_equal(names.data, expected);
    text_free(&names);
    listing_free(&listing);
}

static inline void expect_error(const char *words) {
    if (!strstr(error.message, words))
        fail_msg("\"%s\" is not in \"%s\"", words, error.message);
}

#endif
