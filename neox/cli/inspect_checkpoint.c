// tools/inspect_checkpoint: list, verify or compare checkpoints.
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/save_folder.h"
#include "cli/command.h"

static int64_t tensor_bytes(const StoredTensor *tensor) {
    return shape_elements(&tensor->shape) * dtype_size(DTYPE_F32);
}

typedef struct {
    int64_t tensors, elements, bytes;
} Totals;

static Totals add_up(const Manifest *manifest, bool optimizer_state) {
    Totals totals = {0};
    for (size_t i = 0; i < manifest->tensor_count; i++) {
        const StoredTensor *tensor = &manifest->tensors[i];
        if (checkpoint_is_optimizer_state(tensor) == optimizer_state) {
            totals.tensors++;
            totals.elements += shape_elements(&tensor->shape);
            totals.bytes += tensor_bytes(tensor);
        }
    }
    return totals;
}

// The tensors to list.
typedef struct {
    StoredTensor **tensors;
    size_t count;
} Selection;

static Selection select_tensors(const Manifest *manifest, bool with_optimizer) {
    Selection selection = {memory_new(manifest->tensor_count, sizeof(StoredTensor *))};
    for (size_t i = 0; i < manifest->tensor_count; i++)
        if (with_optimizer || !checkpoint_is_optimizer_state(&manifest->tensors[i]))
            selection.tensors[selection.count++] = &manifest->tensors[i];
    return selection;
}

static void print_table(const Checkpoint *checkpoint, Selection selection) {
    int width = (int)strlen("name");
    for (size_t i = 0; i < selection.count; i++)
        width = (int)max_i64(width, (int64_t)strlen(selection.tensors[i]->name));
    printf("%-*s  %-7s  %-16s %14s\n", width, "name", "dtype", "shape", "bytes");
    for (size_t i = 0; i < selection.count; i++) {
        const StoredTensor *tensor = selection.tensors[i];
        printf("%-*s  %-7s  %-16s %14s\n", width, tensor->name, dtype_name(DTYPE_F32),
               shape_label(&tensor->shape).text, label_count(tensor_bytes(tensor)).text);
    }
    const Manifest *manifest = &checkpoint->manifest;
    Totals weights = add_up(manifest, false), optimizer = add_up(manifest, true);
    printf("\ncheckpoint  %s\nstep        %" PRId64 "\nparameters  %s\n", checkpoint->folder,
           manifest->record.step, label_count(weights.elements).text);
    printf("weights     %" PRId64 " tensors, %s\n", weights.tensors,
           label_bytes((double)weights.bytes).text);
    printf("optimizer   %" PRId64 " tensors, %s\n", optimizer.tensors,
           label_bytes((double)optimizer.bytes).text);
}

static void print_json(const Manifest *manifest, Selection selection) {
    json_t *tensors = json_array();
    for (size_t i = 0; i < selection.count; i++) {
        const StoredTensor *tensor = selection.tensors[i];
        json_array_append_new(tensors, json_pack("{ss ss so sI}", "name", tensor->name, "dtype",
                                                 dtype_name(DTYPE_F32), "shape",
                                                 shape_to_json(&tensor->shape), "bytes",
                                                 (json_int_t)tensor_bytes(tensor)));
    }
    json_t *json = json_pack("{sI sI so}", "step", (json_int_t)manifest->record.step, "parameters",
                             (json_int_t)add_up(manifest, false).elements, "tensors", tensors);
    json_dumpf(json, stdout, 0);
    putchar('\n');
    json_decref(json);
}

static bool list(Checkpoint *checkpoint, const Arguments *arguments, Error *error) {
    const Manifest *manifest = &checkpoint->manifest;
    Selection selection = select_tensors(manifest, flag_given(arguments, "--optimizer"));
    bool ok = true;
    for (size_t i = 0; ok && i < selection.count; i++)
        ok = checkpoint_locate(checkpoint, selection.tensors[i], error);
    if (ok && flag_given(arguments, "--json"))
        print_json(manifest, selection);
    else if (ok)
        print_table(checkpoint, selection);
    free(selection.tensors);
    return ok;
}

// Goes on after a damaged tensor, to name them all.
static bool verify(Checkpoint *checkpoint, Error *error) {
    const Manifest *manifest = &checkpoint->manifest;
    size_t damaged = 0;
    Error problem, reported = {0};
    for (size_t i = 0; i < manifest->tensor_count; i++) {
        if (checkpoint_verify(checkpoint, &manifest->tensors[i], &problem))
            continue;
        damaged++;
        // A file that cannot be opened fails each of its tensors in the same words.
        if (strcmp(problem.message, reported.message) != 0)
            log_error("%s", problem.message);
        reported = problem;
    }
    return damaged == 0 ||
           fail_run(error, "%s: %zu of %zu tensors are damaged; use another step, or a copy",
                    checkpoint->folder, damaged, manifest->tensor_count);
}

static bool inspect(const Arguments *arguments, Error *error) {
    char *folder;
    Resolution resolution =
        save_folder_resolve(arguments->operands.items[0], STEP_LATEST, &folder, error);
    bool verifying = flag_given(arguments, "--verify");
    Checkpoint checkpoint = {0};
    bool ok = resolution == RESOLVED_FOUND && checkpoint_open(&checkpoint, folder, error) &&
              (!verifying || verify(&checkpoint, error)) && list(&checkpoint, arguments, error);
    if (ok && verifying && !flag_given(arguments, "--json"))
        puts("checksums   all match");
    if (!ok && verifying && resolution != RESOLVED_NOTHING)
        error->kind = ERROR_RUN; // damage is what --verify looks for, wherever it lies
    checkpoint_close(&checkpoint);
    free(folder);
    return ok;
}

typedef struct {
    int64_t count;  // of elements whose bits differ
    double largest; // NaN if one of them is NaN
} Difference;

static void add_differences(const float *a, const float *b, int64_t count, Difference *difference) {
    for (int64_t i = 0; i < count; i++) {
        uint32_t a_bits, b_bits;
        memcpy(&a_bits, &a[i], sizeof a_bits);
        memcpy(&b_bits, &b[i], sizeof b_bits);
        if (a_bits == b_bits)
            continue;
        difference->count++;
        double gap = fabs((double)a[i] - b[i]);
        if (gap > difference->largest || isnan(gap))
            difference->largest = gap;
    }
}

static bool measure(Checkpoint sides[2], StoredTensor *a, StoredTensor *b, Difference *difference,
                    Error *error) {
    int64_t elements = shape_elements(&a->shape), chunk = min_i64(elements, TENSOR_CHUNK_ELEMENTS);
    float *values = memory_new((size_t)chunk, 2 * sizeof *values);
    bool ok = true;
    for (int64_t first = 0; ok && first < elements; first += chunk) {
        int64_t count = min_i64(chunk, elements - first);
        ok = checkpoint_read(&sides[0], a, first, count, values, error) &&
             checkpoint_read(&sides[1], b, first, count, values + chunk, error);
        if (ok)
            add_differences(values, values + chunk, count, difference);
    }
    free(values);
    return ok;
}

// Prints a line, and counts it, if the two differ.
static bool compare_tensors(Checkpoint sides[2], StoredTensor *a, StoredTensor *b,
                            size_t *differing, Error *error) {
    if (!shape_equal(&a->shape, &b->shape)) {
        printf("%s: the shapes are %s and %s\n", a->name, shape_label(&a->shape).text,
               shape_label(&b->shape).text);
        ++*differing;
        return true;
    }
    Difference difference = {0};
    if (!measure(sides, a, b, &difference, error))
        return false;
    if (difference.count) {
        printf("%s: %s of %s values differ, by up to %.3g\n", a->name,
               label_count(difference.count).text, label_count(shape_elements(&a->shape)).text,
               difference.largest);
        ++*differing;
    }
    return true;
}

static size_t print_unpaired(const Checkpoint *side, const Checkpoint *other) {
    size_t count = 0;
    for (size_t i = 0; i < side->manifest.tensor_count; i++) {
        const char *name = side->manifest.tensors[i].name;
        if (!manifest_find(&other->manifest, name)) {
            printf("%s: only in %s\n", name, side->folder);
            count++;
        }
    }
    return count;
}

static bool compare_checkpoints(Checkpoint sides[2], Error *error) {
    size_t only_in_second = print_unpaired(&sides[1], &sides[0]);
    size_t differing = only_in_second + print_unpaired(&sides[0], &sides[1]);
    size_t total = only_in_second + sides[0].manifest.tensor_count;
    for (size_t i = 0; i < sides[0].manifest.tensor_count; i++) {
        StoredTensor *a = &sides[0].manifest.tensors[i];
        StoredTensor *b = manifest_find(&sides[1].manifest, a->name);
        if (b && !compare_tensors(sides, a, b, &differing, error))
            return false;
    }
    if (differing)
        return fail_run(error, "%s and %s differ in %zu of %zu tensors", sides[0].folder,
                        sides[1].folder, differing, total);
    printf("%s and %s hold the same %zu tensors, bit for bit\n", sides[0].folder, sides[1].folder,
           total);
    return true;
}

static bool compare(const char *first, const char *second, Error *error) {
    Checkpoint sides[2] = {0};
    bool ok = checkpoint_open_latest(&sides[0], first, error) &&
              checkpoint_open_latest(&sides[1], second, error) && compare_checkpoints(sides, error);
    checkpoint_close(&sides[0]);
    checkpoint_close(&sides[1]);
    return ok;
}

static bool run(const Arguments *arguments, Error *error) {
    Words paths = arguments->operands;
    if (!flag_given(arguments, "--compare"))
        return paths.count == 1 ? inspect(arguments, error)
                                : fail_input(error, "give one checkpoint, or --compare with two");
    if (flag_given(arguments, "--json"))
        return fail_input(error, "--compare has no --json form; its exit status is the answer");
    if (paths.count == 2)
        return compare(paths.items[0], paths.items[1], error);

    const char *comma = strchr(paths.items[0], ',');
    if (!comma || strchr(comma + 1, ','))
        return fail_input(error, "--compare needs two checkpoints: A B, or A,B");
    char *first = string_format("%.*s", (int)(comma - paths.items[0]), paths.items[0]);
    bool ok = compare(first, comma + 1, error);
    free(first);
    return ok;
}

static const Flag flags[] = {
    {"--json", FLAG_SWITCH, .help = "print the list as JSON"},
    {"--optimizer", FLAG_SWITCH, .help = "list the optimizer's tensors too"},
    {"--verify", FLAG_SWITCH, .help = "read every tensor; exit 1 unless all checksums match"},
    {"--compare", FLAG_SWITCH, .help = "exit 1 unless A and B hold the same tensors, bit for bit",
     .alias = "-c"},
    {0},
};

const Command inspect_checkpoint_command = {
    .name = "inspect_checkpoint",
    .is_tool = true,
    .summary = "List a checkpoint's tensors, verify it, or compare two.",
    .usage = "PATH [options] | --compare A B",
    .details = "PATH, A and B are each a `save` folder, meaning its latest checkpoint, or one\n"
               "global_stepN folder. --verify and --compare cover the optimizer's state too.",
    .example = "tools/inspect_checkpoint checkpoints/global_step1000 --verify",
    .flags = flags,
    .min_operands = 1,
    .max_operands = 2,
    .run = run,
};
