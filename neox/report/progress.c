#include "report/progress.h"

#include <inttypes.h>
#include <math.h>

#include "base/log.h"
#include "base/text.h"

static void print_line(const Progress *progress, const StepReport *report) {
    int64_t counted = progress->steps - progress->skipped;
    double seconds_per_step = progress->seconds / progress->steps;
    int digits = snprintf(NULL, 0, "%" PRId64, progress->last_step);
    Text line = {0};
    text_printf(&line,
                "step %*" PRId64 "/%" PRId64
                " | loss %7.4f | lr %.2e | grad norm %6.3f | %s tokens/s | %s left",
                digits, report->step, progress->last_step,
                counted ? progress->loss_sum / counted : report->loss, report->learning_rate,
                report->gradient_norm,
                label_count(llround(progress->tokens_per_step / seconds_per_step)).text,
                label_duration((progress->last_step - report->step) * seconds_per_step).text);
    if (report->loss_scale > 0)
        text_printf(&line, " | loss scale %g", report->loss_scale);
    if (progress->skipped)
        text_printf(&line, " | %" PRId64 " skipped", progress->skipped);
    log_info("%s", line.data);
    text_free(&line);
}

void progress_step(Progress *progress, const StepReport *report) {
    progress->steps++;
    progress->skipped += report->skipped;
    progress->loss_sum += report->skipped ? 0 : report->loss;
    progress->seconds += progress->tokens_per_step / report->tokens_per_second;
    if (progress->has_printed && report->step % progress->interval != 0 &&
        report->step != progress->last_step)
        return;
    print_line(progress, report);
    *progress = (Progress){progress->interval, progress->last_step, progress->tokens_per_step,
                           .has_printed = true};
}

void progress_evaluation(const EvaluationReport *report) {
    log_info("%s at step %" PRId64 " | loss %.4f | perplexity %.6g | %s tokens", report->event,
             report->step, report->loss, exp(report->loss), label_count(report->tokens).text);
}
