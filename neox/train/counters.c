#include "train/counters.h"

enum {
    MAX_SKIPS_IN_A_ROW = 50
};

bool counters_advance(Counters *counters, const PrecisionConfig *precision, bool skipped,
                      Error *error) {
    counters->step++;
    counters->updates += !skipped;
    counters->moment_updates += !skipped;
    counters->skipped_in_a_row = skipped ? counters->skipped_in_a_row + 1 : 0;
    if (counters->skipped_in_a_row >= MAX_SKIPS_IN_A_ROW)
        return fail_run(error,
                        "the gradient has not been finite for %d steps; go back to an earlier "
                        "checkpoint, with a lower learning rate or a longer warmup, and "
                        "override_lr_scheduler: true",
                        MAX_SKIPS_IN_A_ROW);
    return loss_scale_update(&counters->loss_scale, precision, skipped, error);
}

#define REQUIRED "sI sI sI s{sf sI sI}"

json_t *counters_to_json(const Counters *counters) {
    const LossScale *scale = &counters->loss_scale;
    json_t *object = json_pack(
        "{" REQUIRED " sI sb sb}", "updates", (json_int_t)counters->updates, "moment_updates",
        (json_int_t)counters->moment_updates, "skipped_in_a_row",
        (json_int_t)counters->skipped_in_a_row, "loss_scale", "scale", scale->scale, "overflows",
        (json_int_t)scale->overflows, "clean_steps", (json_int_t)scale->clean_steps,
        "data_fingerprint", (json_int_t)counters->data_fingerprint, "owes_validation",
        counters->owes_validation, "keeps_fp32", counters->keeps_fp32);
    if (counters->tokens != TOKENS_UNKNOWN)
        json_object_set_new(object, "tokens", json_integer(counters->tokens));
    return object;
}

bool counters_from_json(Counters *counters, int64_t step, json_t *object, Error *error) {
    json_int_t updates, moment_updates, skipped, overflows, clean_steps, fingerprint = 0;
    json_int_t tokens = TOKENS_UNKNOWN;
    double scale;
    int owes_validation = false, keeps_fp32 = true;
    json_error_t problem;
    if (json_unpack_ex(object, &problem, 0, "{" REQUIRED " s?I s?b s?I s?b}", "updates", &updates,
                       "moment_updates", &moment_updates, "skipped_in_a_row", &skipped,
                       "loss_scale", "scale", &scale, "overflows", &overflows, "clean_steps",
                       &clean_steps, "data_fingerprint", &fingerprint, "owes_validation",
                       &owes_validation, "tokens", &tokens, "keeps_fp32", &keeps_fp32) != 0)
        return fail_input(error, "the trainer's state is damaged: %s", problem.text);
    const json_int_t counts[] = {updates, moment_updates, skipped, overflows, clean_steps};
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        if (counts[i] < 0 || counts[i] > step || scale < 0)
            return fail_input(error, "the trainer's state is damaged: a number is out of range");
    *counters = (Counters){
        .step = step,
        .updates = updates,
        .moment_updates = moment_updates,
        .skipped_in_a_row = skipped,
        .tokens = tokens < 0 || tokens > INT64_MAX / 2 ? TOKENS_UNKNOWN : tokens,
        .loss_scale = {scale, overflows, clean_steps},
        .data_fingerprint = fingerprint,
        .owes_validation = owes_validation,
        .keeps_fp32 = keeps_fp32,
    };
    return true;
}
