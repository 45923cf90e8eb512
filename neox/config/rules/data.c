// What the keys that name a run's data require of each other.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "config/rules/rules.h"

enum {
    SPLITS = 3
};

bool config_split_shares(const char *split, double shares[3]) {
    char separator = strchr(split, ',') ? ',' : '/';
    shares[0] = shares[1] = shares[2] = 0;
    for (int i = 0; i < 3; i++) {
        char *end;
        shares[i] = strtod(split, &end);
        if (end == split || !(shares[i] >= 0 && shares[i] <= 1e15))
            return false;
        split = end + strspn(end, " ");
        if (!*split)
            return shares[0] + shares[1] + shares[2] > 0;
        if (*split++ != separator)
            return false;
    }
    return false;
}

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are parts of names
#define LIST(member, key) .member##_key = #key, .member = data->key
#define LISTS(side, split)                                                                         \
    {                                                                                              \
        LIST(paths, side##split##_data_paths), LIST(labels, side##split##_label_data_paths),       \
            LIST(weights, split##_data_weights), LIST(rejected, neg_##split##_data_paths),         \
            LIST(rejected_labels, neg_##split##_label_data_paths),                                 \
            LIST(rewards, split##_reward_data_paths)                                               \
    }
// NOLINTEND(bugprone-macro-parentheses)

static bool lists_pairs(const DataConfig *data) {
    return data->pos_train_data_paths.count || data->pos_valid_data_paths.count ||
           data->pos_test_data_paths.count;
}

PathLists config_path_lists(const DataConfig *data, int split) {
    const PathLists plain[SPLITS] = {LISTS(, train), LISTS(, valid), LISTS(, test)};
    const PathLists paired[SPLITS] = {LISTS(pos_, train), LISTS(pos_, valid), LISTS(pos_, test)};
    return lists_pairs(data) ? paired[split] : plain[split];
}

bool config_names_data(const Config *config) {
    return config->data.data_path || config_path_lists(&config->data, 0).paths.count;
}

static void check_length(Draft *draft, const PathLists *lists, const char *key, int64_t count,
                         const char *noun) {
    if (count && count != lists->paths.count && is_valid(draft, lists->paths_key))
        draft_reject(draft, key, "give one %s for each of the %" PRId64 " in %s (%s)", noun,
                     lists->paths.count, lists->paths_key, where(draft, lists->paths_key));
}

static void derive_weights(Draft *draft, const PathLists *lists) {
    check_length(draft, lists, lists->weights_key, lists->weights.count, "weight");
    if (draft->config->data.weight_by_num_documents) {
        note_unused(draft, lists->weights_key);
    } else if (lists->paths.count && !lists->weights.count && is_valid(draft, lists->weights_key)) {
        int64_t count = lists->paths.count;
        double *ones = config_keep(draft->config, memory_new((size_t)count, sizeof *ones));
        for (int64_t i = 0; i < count; i++)
            ones[i] = 1;
        field_store(draft->config, &config_keys[key_index(lists->weights_key)],
                    (Elements){ones, count});
        mark_derived(draft, lists->weights_key, "equal weights");
    }
}

static void check_companions(Draft *draft, const PathLists *lists) {
    check_length(draft, lists, lists->rejected_key, lists->rejected.count, "dataset");
    check_length(draft, lists, lists->rejected_labels_key, lists->rejected_labels.count,
                 "label dataset");
    check_length(draft, lists, lists->rewards_key, lists->rewards.count, "reward dataset");
    if (!lists_pairs(&draft->config->data))
        return;
    const char *key = lists->paths_key,
               *plain[] = {key + strlen("pos_"), lists->labels_key + strlen("pos_")};
    for (size_t i = 0; i < COUNT_OF(plain); i++)
        if (is_given(draft, plain[i]))
            draft_reject(draft, plain[i], "remove it; the pairs come from %s", key);
    if (lists->paths.count && !lists->rejected.count)
        draft_reject(draft, lists->rejected_key, "give the rejected sides of %s (%s)", key,
                     where(draft, key));
    else if (!lists->labels.count != !lists->rejected_labels.count ||
             (lists->paths.count && !lists->labels.count &&
              draft->config->model.train_impl == TRAIN_IMPL_RM))
        draft_reject(draft, lists->labels.count ? lists->rejected_labels_key : lists->labels_key,
                     "give labels for both sides of %s (%s)", key, where(draft, key));
}

// Returns the key of the first list that is given, or NULL.
static const char *check_path_lists(Draft *draft) {
    const DataConfig *data = &draft->config->data;
    const char *listed = NULL;
    for (int split = SPLITS; split-- > 0;)
        if (config_path_lists(data, split).paths.count)
            listed = config_path_lists(data, split).paths_key;
    if (listed && data->data_path)
        draft_reject(draft, "data_path", "remove it, or the path lists (%s is at %s)", listed,
                     where(draft, listed));
    for (int split = 0; split < SPLITS; split++) {
        PathLists lists = config_path_lists(data, split);
        if (listed && !data->data_path && !lists.paths.count && is_valid(draft, lists.paths_key))
            draft_reject(draft, lists.paths_key, "give all three path lists (%s is at %s)", listed,
                         where(draft, listed));
        if (lists.labels.count && data->data_path)
            draft_reject(draft, lists.labels_key, "with data_path (%s), give label_data_path",
                         where(draft, "data_path"));
        else
            check_length(draft, &lists, lists.labels_key, lists.labels.count, "label dataset");
        check_companions(draft, &lists);
        derive_weights(draft, &lists);
    }
    if (listed && data->label_data_path)
        draft_reject(draft, "label_data_path", "with %s (%s), give train_label_data_paths", listed,
                     where(draft, listed));
    return listed;
}

static bool are_equal(FloatList weights) {
    for (int64_t i = 1; i < weights.count; i++)
        if (weights.items[i] != weights.items[0])
            return false;
    return true;
}

// A stored config has the train_iters that was derived.
static void check_epochs(Draft *draft) {
    const DataConfig *data = &draft->config->data;
    const char *rival = is_given(draft, "train_iters") && !draft->is_stored ? "train_iters"
                        : data->weight_by_num_documents        ? "weight_by_num_documents"
                        : !are_equal(data->train_data_weights) ? "train_data_weights"
                                                               : NULL;
    if (draft->config->training.train_epochs && rival)
        draft_reject(draft, "train_epochs", "remove %s (%s), or count the run in train_iters alone",
                     rival, where(draft, rival));
}

void derive_data(Draft *draft) {
    const DataConfig *data = &draft->config->data;
    const char *listed = check_path_lists(draft);
    double shares[SPLITS];
    if (!config_split_shares(data->split, shares))
        draft_reject(draft, "split", "give up to three shares, not all zero: \"969, 30, 1\"");
    else if (listed)
        note_unused(draft, "split");
    if (data->data_path)
        note_unused(draft, "weight_by_num_documents");
    if (data->data_path || !data->weight_by_num_documents)
        note_unused(draft, "weighted_sampler_alpha");
    if (data->pack_impl == PACK_IMPL_PACKED)
        note_unused(draft, "allow_chopped");
    if (!data->use_data_cache)
        note_unused(draft, "data_cache_path");
    check_epochs(draft);
}
