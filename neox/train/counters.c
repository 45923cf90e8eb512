#include "train/counters.h"

#define LAYOUT "{sI sI sI}"

json_t *counters_to_json(const Counters *counters) {
    return json_pack(LAYOUT, "updates", (json_int_t)counters->updates, "moment_updates",
                     (json_int_t)counters->moment_updates, "skipped_in_a_row",
                     (json_int_t)counters->skipped_in_a_row);
}

bool counters_from_json(Counters *counters, int64_t step, json_t *object, Error *error) {
    json_int_t updates, moment_updates, skipped;
    json_error_t problem;
    if (json_unpack_ex(object, &problem, 0, LAYOUT, "updates", &updates, "moment_updates",
                       &moment_updates, "skipped_in_a_row", &skipped) != 0)
        return fail_input(error, "the trainer's state is damaged: %s", problem.text);
    if (moment_updates < 0 || moment_updates > updates || updates > step || skipped < 0 ||
        skipped > step)
        return fail_input(error, "the trainer's state is damaged: its counts do not fit its step");
    *counters = (Counters){step, updates, moment_updates, skipped};
    return true;
}
