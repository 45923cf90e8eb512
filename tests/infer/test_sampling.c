#include <math.h>

#include "base/random.h"
#include "infer/sampling.h"
#include "unit.h"

enum {
    WORDS = 6,
    DRAWS = 20000
};

static const double chances[WORDS] = {0.1, 0.4, 0.05, 0.2, 0.2, 0.05};

// `weights` need not add up to 1. An id of weight 0 must never come up.
static void expect(Sampling sampling, const double *weights) {
    float logits[WORDS];
    double total = 0, seen[WORDS] = {0};
    for (int id = 0; id < WORDS; id++) {
        logits[id] = (float)log(chances[id]) + 50;
        total += weights[id];
    }
    for (int i = 0; i < DRAWS; i++)
        seen[sampling_draw(&sampling, logits, WORDS, random_at(1, i))]++;
    for (int id = 0; id < WORDS; id++) {
        double chance = weights[id] / total;
        assert_true(fabs(seen[id] - DRAWS * chance) <= 4 * sqrt(DRAWS * chance * (1 - chance)));
    }
}

UNIT_TEST(temperature_reshapes_the_distribution) {
    expect((Sampling){0}, (double[]){0, 1, 0, 0, 0, 0});
    expect((Sampling){1}, chances);
    expect((Sampling){0.5}, (double[]){4, 64, 1, 16, 16, 1});
    expect((Sampling){1e-30}, (double[]){0, 1, 0, 0, 0, 0});
}

UNIT_TEST(top_k_keeps_what_ties_with_the_last) {
    expect((Sampling){.top_k = 1}, (double[]){0, 1, 0, 0, 0, 0});
    expect((Sampling){.top_k = 2}, (double[]){0, 2, 0, 1, 1, 0});
    expect((Sampling){.top_k = 100}, chances);
}

UNIT_TEST(top_p_keeps_the_token_that_crosses_it) {
    expect((Sampling){.top_p = 0.01}, (double[]){0, 1, 0, 0, 0, 0});
    expect((Sampling){.top_p = 0.85}, (double[]){1, 4, 0, 2, 2, 0});
    expect((Sampling){.top_p = 1}, chances);
}

UNIT_TEST(top_p_comes_after_the_others) {
    expect((Sampling){.top_k = 3, .top_p = 0.7}, (double[]){0, 2, 0, 1, 0, 0});
    expect((Sampling){0.5, .top_p = 0.6}, (double[]){0, 1, 0, 0, 0, 0});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(temperature_reshapes_the_distribution),
        cmocka_unit_test(top_k_keeps_what_ties_with_the_last),
        cmocka_unit_test(top_p_keeps_the_token_that_crosses_it),
        cmocka_unit_test(top_p_comes_after_the_others),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
