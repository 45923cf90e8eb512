// `neox plan`: what a run will cost, and the layouts that fit, before any hardware is asked for.
#include "plan/plan.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "backend/cuda/cuda.h"
#include "base/log.h"
#include "base/memory.h"
#include "cli/config_arguments.h"
#include "plan/assumptions.h"

enum {
    MAX_RANKS = 65536,
    MAX_NETWORK_GBPS = 100000,
};

#define USUAL_GPU_BYTES (INT64_C(80) << 30)
#define MAX_PARAMETERS INT64_C(10000000000000)

// G is 2^30 however it is spelled, as it is in a GPU's name.
static bool flag_size(const Arguments *arguments, const char *name, int64_t *size, Error *error) {
    static const char units[] = "KMGT";
    const char *text = flag_text(arguments, name);
    if (!text)
        return true;
    char *rest;
    double bytes = strtod(text, &rest);
    rest += strspn(rest, " ");
    const char *unit = *rest ? strchr(units, toupper((unsigned char)*rest)) : NULL;
    if (unit) {
        bytes = ldexp(bytes, 10 * (int)(unit - units + 1));
        rest += tolower((unsigned char)rest[1]) == 'i' ? 2 : 1;
    }
    if ((*rest && strcasecmp(rest, "B") != 0) || !(bytes >= 0x1p20 && bytes <= 0x1p50))
        return fail_input(error, "%s is '%s'; give a size from 1M to 1024T, such as 80G", name,
                          text);
    *size = (int64_t)bytes;
    return true;
}

static bool flag_gpu_type(const Arguments *arguments, const GpuType **gpu, Error *error) {
    const char *name = flag_text(arguments, "--gpu-type");
    *gpu = name ? gpu_type_named(name) : NULL;
    if (!name || *gpu)
        return true;
    Text known = {0};
    for (const GpuType *type = gpu_types; type->name; type++)
        text_printf(&known, "%s%s", known.length ? ", " : "", type->name);
    error_set(error, ERROR_INPUT, "--gpu-type is '%s'; give one of %s", name, known.data);
    text_free(&known);
    return false;
}

// As though the last flags set the ranks and machines of `place`.
static bool load_placed(const Arguments *arguments, const Config *place, Config *config,
                        Error *error) {
    json_t *keys = layout_rank_keys(place), *value;
    Words more = {memory_new(json_object_size(keys), sizeof(char *))};
    const char *key;
    json_object_foreach(keys, key, value) {
        more.items[more.count++] = layout_assignment("", key, value);
    }
    bool ok = config_from_arguments_with(arguments, more, CONFIG_FOR_SHOW, config, error);
    while (more.count > 0)
        free((char *)more.items[--more.count]);
    free(more.items);
    json_decref(keys);
    return ok;
}

// Whether the config loads on that many ranks, for which `place` gets the machines. It is silent.
static bool suits_ranks(const Arguments *arguments, int64_t ranks, Config *place) {
    Config own, moved;
    Error ignored; // the real load reports it
    log_set_quiet(true);
    if (config_from_arguments(arguments, CONFIG_FOR_SHOW, &own, &ignored)) {
        layout_set_ranks(&own, ranks);
        *place = (Config){.parallel = own.parallel, .launch.num_nodes = own.launch.num_nodes};
    }
    bool suits = load_placed(arguments, place, &moved, &ignored);
    log_set_quiet(false);
    config_free(&own);
    config_free(&moved);
    return suits;
}

// The config's own layout may not suit the ranks, which is the very time to search for another.
static bool load(const Arguments *arguments, int64_t ranks, Config *config, Error *error) {
    Config place = {.parallel.global_num_gpus = ranks};
    if (ranks && (config_find_pipe(arguments) || suits_ranks(arguments, ranks, &place)))
        return load_placed(arguments, &place, config, error);
    if (!config_from_arguments(arguments, CONFIG_FOR_SHOW, config, error))
        return false;
    if (ranks)
        log_notice("the config's own layout does not suit %" PRId64
                   " ranks, so it is shown on %" PRId64,
                   ranks, config->parallel.global_num_gpus);
    return true;
}

// What the named GPU means for this config.
static void assume_gpu(Plan *plan) {
    const Config *config = plan->config;
    Cluster *cluster = &plan->cluster;
    if (!cluster->rank_bytes)
        cluster->rank_bytes = cluster->gpu->mebibytes << 20;
    if (config->hardware.device == DEVICE_CHOICE_CPU)
        json_array_append_new(plan->assumed, json_string("device, which is cpu, will be cuda"));
    if (config->precision.precision == PRECISION_FP8 && !cluster->gpu->fp8)
        json_array_append_new(plan->assumed, json_sprintf("bfloat16 throughout, since the %s has "
                                                          "no FP8",
                                                          cluster->gpu->name));
    cluster_list_assumptions(
        cluster, max_i64(plan->searched_ranks, config->parallel.global_num_gpus), plan->assumed);
}

static void complete_cluster(Plan *plan, int64_t ranks) {
    const Config *config = plan->config;
    Cluster *cluster = &plan->cluster;
    DeviceChoice device = config->hardware.device;
    bool searching = ranks || cluster->rank_bytes || cluster->gpu || cluster->network_gbps;
    cluster->is_gpu = cluster->gpu || device == DEVICE_CHOICE_CUDA ||
                      (device == DEVICE_CHOICE_AUTO && (searching || cuda_count_devices() > 0));
    Config placed = *config;
    layout_set_ranks(&placed, ranks ? ranks : config->parallel.global_num_gpus);
    cluster->ranks_per_machine = layout_ranks_per_machine(&placed);
    if (!searching)
        return;
    plan->searched_ranks = placed.parallel.global_num_gpus;
    if (cluster->gpu) {
        assume_gpu(plan);
    } else if (!cluster->rank_bytes) {
        cluster->rank_bytes = USUAL_GPU_BYTES;
        json_array_append_new(plan->assumed,
                              json_string("--gpu-memory, which is not given, is 80G"));
    }
    if (!config->parallel.num_gpus && plan->searched_ranks > cluster->ranks_per_machine)
        json_array_append_new(plan->assumed, json_sprintf("num_gpus, which is not set, is %" PRId64
                                                          " on each machine",
                                                          cluster->ranks_per_machine));
}

// A dry run takes time in proportion to an offloaded model's size.
static bool measure_model(Plan *plan, Error *error) {
    plan->model = forecast_model(plan->config);
    return plan->model.parameters <= MAX_PARAMETERS ||
           fail_input(error,
                      "the model has %s parameters, and a plan takes up to 10 trillion; lower "
                      "num_layers (%s) or hidden_size (%s)",
                      label_count(plan->model.parameters).text,
                      config_where(plan->config, "num_layers"),
                      config_where(plan->config, "hidden_size"));
}

static void print(const Plan *plan, bool as_json) {
    if (as_json) {
        json_t *object = plan_to_json(plan);
        json_dumpf(object, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
        putchar('\n');
        json_decref(object);
    } else {
        Text text = {0};
        plan_to_text(plan, &text);
        fputs(text.data, stdout);
        text_free(&text);
    }
}

static bool run(const Arguments *arguments, Error *error) {
    Config config;
    Plan plan = {&config};
    int64_t ranks = 0;
    if (!flag_integer(arguments, "--gpus", 1, MAX_RANKS, &ranks, error) ||
        !flag_size(arguments, "--gpu-memory", &plan.cluster.rank_bytes, error) ||
        !flag_gpu_type(arguments, &plan.cluster.gpu, error) ||
        !flag_integer(arguments, "--network", 1, MAX_NETWORK_GBPS, &plan.cluster.network_gbps,
                      error) ||
        !load(arguments, ranks, &config, error))
        return false;
    plan.assumed = json_array();
    bool ok =
        assumptions_make(&config, &plan.data, plan.assumed, error) && measure_model(&plan, error);
    if (ok) {
        complete_cluster(&plan, ranks);
        plan.forecast = forecast_run(&config, &plan.cluster, INT64_MAX);
        if (plan.searched_ranks)
            plan.layouts = layout_search(&config, plan.searched_ranks, &plan.cluster);
        if (plan.searched_ranks && config.parallel.layout_invariant)
            json_array_append_new(
                plan.assumed,
                json_string("the run has not begun: under layout_invariant, a layout with another "
                            "micro-batch, or tensor, context or expert size, has other bits"));
        print(&plan, flag_given(arguments, "--json"));
    }
    free(plan.layouts.items);
    json_decref(plan.assumed);
    config_free(&config);
    return ok;
}

const Command plan_command = {
    .name = "plan",
    .summary = "Work out a run's size, memory, traffic and time, and the layouts that fit.",
    .usage = "CONFIG... [options]",
    .details = "No GPU, data or tokenizer file is needed. With no flag for hardware, it plans for\n"
               "the device that `neox train` would use here.",
    .example = "neox plan configs/pythia/12B.yml --gpus 64 --gpu-type H100",
    .flags =
        (const Flag[]){
            CONFIG_FLAGS,
            {"--gpus", FLAG_VALUE, "N", "search for layouts on N ranks in all"},
            {"--gpu-memory", FLAG_VALUE, "SIZE", "search for layouts that fit GPUs of this memory",
             .by_default = "that of --gpu-type, or 80G"},
            {"--gpu-type", FLAG_VALUE, "NAME",
             "estimate times on this GPU: A100, A100-40GB, H100, H200, RTX-4090 and others"},
            {"--network", FLAG_VALUE, "GBITS", "Gbit/s between machines, for each GPU",
             .by_default = "200"},
            {"--json", FLAG_SWITCH, NULL, "print one JSON object instead of text"},
            {0},
        },
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .run = run,
};
