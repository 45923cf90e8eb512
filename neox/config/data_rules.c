// What the keys that name a run's data require of each other.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "config/rules.h"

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

static void derive_weights(Draft *draft, const char *paths_key, TextList paths,
                           const char *weights_key, FloatList *weights) {
    if (!is_valid(draft, paths_key) || !is_valid(draft, weights_key))
        return;
    if (weights->count && weights->count != paths.count) {
        draft_reject(draft, weights_key, "give one weight for each of the %" PRId64 " in %s (%s)",
                     paths.count, paths_key, where(draft, paths_key));
    } else if (paths.count && !weights->count) {
        double *ones = config_keep(draft->config, memory_new((size_t)paths.count, sizeof *ones));
        for (int64_t i = 0; i < paths.count; i++)
            ones[i] = 1;
        *weights = (FloatList){ones, paths.count};
        mark_derived(draft, weights_key, "equal weights");
    }
}

void derive_data(Draft *draft) {
    DataConfig *data = &draft->config->data;
    const struct {
        const char *paths_key, *weights_key;
        TextList paths;
        FloatList *weights;
    } lists[] = {
        {"train_data_paths", "train_data_weights", data->train_data_paths,
         &data->train_data_weights},
        {"valid_data_paths", "valid_data_weights", data->valid_data_paths,
         &data->valid_data_weights},
        {"test_data_paths", "test_data_weights", data->test_data_paths, &data->test_data_weights},
    };
    const char *listed = NULL;
    for (size_t i = COUNT_OF(lists); i-- > 0;)
        listed = lists[i].paths.count ? lists[i].paths_key : listed;
    if (listed && data->data_path)
        draft_reject(draft, "data_path", "remove it, or the path lists (%s is at %s)", listed,
                     where(draft, listed));
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        if (listed && !data->data_path && !lists[i].paths.count &&
            is_valid(draft, lists[i].paths_key))
            draft_reject(draft, lists[i].paths_key, "give all three path lists (%s is at %s)",
                         listed, where(draft, listed));
        derive_weights(draft, lists[i].paths_key, lists[i].paths, lists[i].weights_key,
                       lists[i].weights);
    }

    double shares[3];
    if (!config_split_shares(data->split, shares))
        draft_reject(draft, "split", "give up to three shares, not all zero: \"969, 30, 1\"");
    else if (listed)
        note_unused(draft, "split");
}
