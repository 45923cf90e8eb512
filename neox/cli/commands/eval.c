#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/log.h"
#include "base/set_aside.h"
#include "cli/ranks.h"
#include "comm/job.h"
#include "infer/evaluate.h"

static void print_count(int64_t count, const char *plural) {
    printf(" | %s %.*s", label_count(count).text, (int)strlen(plural) - (count == 1), plural);
}

static void print_line(const char *name, json_t *measures) {
    const char *key;
    json_t *value;
    printf("%s", name);
    json_object_foreach(measures, key, value) {
        if (json_is_integer(value))
            print_count(json_integer_value(value), key);
        else if (json_is_real(value) && string_ends_with(key, "_stderr"))
            printf(" +- %.4f", json_real_value(value));
        else if (json_is_real(value))
            printf(strcmp(key, "perplexity") ? " | %s %.4f" : " | %s %.6g", key,
                   json_real_value(value));
        else if (json_is_null(value) && !string_ends_with(key, "_stderr"))
            printf(" | %s not finite", key);
    }
    putchar('\n');
}

static void print_lines_of(json_t *group) {
    const char *name;
    json_t *measures;
    json_object_foreach(group, name, measures) {
        print_line(name, measures);
    }
}

static void print_lines(json_t *report) {
    const char *name;
    json_t *measures;
    json_object_foreach(report, name, measures) {
        if (strcmp(name, "texts") == 0 || strcmp(name, "results") == 0)
            print_lines_of(measures);
        else if (json_is_object(measures))
            print_line(name, measures);
    }
}

// Under GPT-NeoX's name for it.
static bool write_results(const char *prefix, const char *json, Error *error) {
    char now[32];
    strftime(now, sizeof now, "%m-%d-%Y-%H-%M-%S", localtime(&(time_t){time(NULL)}));
    char *path =
        string_format("%s%seval_results_%s.json", prefix ? prefix : "", prefix ? "_" : "", now);
    bool ok = file_replace_keeping(path, json, strlen(json), error);
    if (ok)
        log_info("wrote %s", path);
    free(path);
    return ok;
}

static bool give_out(const Arguments *arguments, const InferenceConfig *keys, json_t *report,
                     Error *error) {
    char *json = json_dumps(report, JSON_INDENT(2));
    if (!json)
        return fail_run(error, "not enough memory for the results");
    if (flag_given(arguments, "--json"))
        puts(json);
    else
        print_lines(report);
    fflush(stdout);
    bool wants_file =
        keys->eval_results_prefix || (keys->eval_tasks.count && !flag_given(arguments, "--task"));
    bool ok = !wants_file || write_results(keys->eval_results_prefix, json, error);
    free(json);
    return ok;
}

static bool work(const Arguments *arguments, Config *config, Error *error) {
    json_t *report = evaluate(config, flag_given(arguments, "--log-samples"), error);
    bool ok =
        report &&
        job_agree(job()->rank > 0 || give_out(arguments, &config->inference, report, error), error);
    json_decref(report);
    return ok;
}

static bool run(const Arguments *arguments, Error *error) {
    if (flag_given(arguments, "--log-samples") && !flag_given(arguments, "--json"))
        return fail_input(error, "--log-samples adds to the JSON; give --json too");
    return ranks_run(arguments, CONFIG_FOR_EVAL, work, error);
}

const Command eval_command = {
    .name = "eval",
    .summary = "Measure a trained model's loss, and its accuracy on tasks.",
    .usage = "[CONFIG...] [options]",
    .details =
        "If the config has data, it gives the loss and perplexity of the validation and test\n"
        "splits. A task is a JSON Lines file, whose lines are all of one of these kinds:\n"
        "  {\"context\": \"The sky is\", \"choices\": [\"blue\", \"loud\"], \"answer\": 0}\n"
        "  {\"text\": \"A passage whose last word is to be predicted\"}",
    .example = "neox eval --load hf:openai-community/gpt2 --task lambada_test.jsonl",
    .flags =
        (const Flag[]){
            LOAD_FLAG,
            {"--text", FLAG_REPEATED, "FILE",
             "a corpus to give the loss, perplexity and bits per byte of; repeat it for several",
             .key = "eval_text"},
            {"--task", FLAG_REPEATED, "FILE", "a task file to score; repeat the option for several",
             .key = "eval_tasks"},
            {"--json", FLAG_SWITCH, NULL, "print the results as one JSON object"},
            {"--log-samples", FLAG_SWITCH, NULL,
             "add every choice's log-likelihood to the output of --json"},
            CONFIG_FLAGS,
            DRY_RUN_FLAG,
            {0},
        },
    .max_operands = SIZE_MAX,
    .run = run,
};
