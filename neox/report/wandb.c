// tools/wandb_bridge.py is the other end, and describes the messages.
#include "report/wandb.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <time.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/log.h"

#define GOING_ON "nothing more goes to Weights & Biases"

enum {
    LARGEST_BACKLOG = 64 << 20, // bytes
    LONGEST_REPLY = 4096,
    NAP_MILLISECONDS = 20,
};

static const char script[] = {
#include "tools/wandb_bridge.py.inc"
    0};

char *wandb_new_id(void) {
    const char *chosen = getenv("WANDB_RUN_ID");
    if (chosen && *chosen)
        return string_format("%s", chosen);
    uint64_t bits;
    if (getrandom(&bits, sizeof bits, GRND_NONBLOCK) != sizeof bits)
        bits = (uint64_t)time(NULL) ^ (uint64_t)(1e9 * clock_seconds());
    return string_format("%016" PRIx64, bits);
}

// The sender must be done with the channel before that is closed.
static void hang_up(Wandb *wandb) {
    Error ignored;
    shutdown(wandb->bridge.channel, SHUT_RDWR);
    background_task_finish(&wandb->sender, &ignored);
    bridge_kill(&wandb->bridge);
    json_decref(wandb->values);
    text_free(&wandb->waiting);
    text_free(&wandb->sending);
    text_free(&wandb->replies);
    *wandb = (Wandb){0};
}

// Python's start-up files may print lines of their own, which mean nothing here.
static void hear(Wandb *wandb, const char *line) {
    const char *text = line + strcspn(line, " ");
    if (string_starts_with(line, "note "))
        log_notice("Weights & Biases:%s", text);
    else if (string_starts_with(line, "failed "))
        log_warning("wandb has failed, so " GOING_ON ":%s", text);
    else if (strcmp(line, "missing") == 0)
        log_warning("use_wandb needs the package wandb, which %s lacks, so the run goes on without "
                    "it; " BRIDGE_ADVICE("wandb"),
                    bridge_python());
    else if (strcmp(line, "goodbye") == 0)
        wandb->has_said_goodbye = true;
}

// Never waits. False once the bridge has ended.
static bool read_replies(Wandb *wandb) {
    char block[LONGEST_REPLY];
    ssize_t count;
    while ((count = recv(wandb->bridge.channel, block, sizeof block, MSG_DONTWAIT)) > 0) {
        for (const char *byte = block; byte < block + count; byte++) {
            if (*byte != '\n' && wandb->replies.length < LONGEST_REPLY) {
                text_append(&wandb->replies, byte, 1);
            } else if (*byte == '\n' && wandb->replies.length > 0) {
                hear(wandb, wandb->replies.data);
                wandb->replies.length = 0;
            }
        }
    }
    return count < 0 && (errno == EAGAIN || errno == EINTR);
}

// If that fails the bridge has ended, which its replies will show.
static bool send_backlog(void *context, Error *error) {
    (void)error;
    const Wandb *wandb = context;
    bridge_send(&wandb->bridge, wandb->sending.data, wandb->sending.length);
    return true;
}

static void start_sending(Wandb *wandb) {
    Error ignored;
    background_task_finish(&wandb->sender, &ignored);
    text_free(&wandb->sending);
    wandb->sending = wandb->waiting;
    wandb->waiting = (Text){0};
    wandb->sending_since = clock_seconds();
    wandb->is_stalled = false;
    background_task_start(&wandb->sender, send_backlog, wandb);
}

// Does what can be done without waiting. Afterwards the bridge may be gone.
static void attend(Wandb *wandb) {
    if (!wandb->bridge.process)
        return;
    if (!read_replies(wandb) || wandb->has_said_goodbye) {
        if (!wandb->has_said_goodbye)
            log_warning("the bridge to wandb has died, so " GOING_ON);
        hang_up(wandb);
    } else if (!background_task_is_running(&wandb->sender)) {
        if (wandb->waiting.length > 0)
            start_sending(wandb);
    } else if (wandb->waiting.length > LARGEST_BACKLOG) {
        log_warning("wandb is %s behind, so " GOING_ON, label_bytes(LARGEST_BACKLOG).text);
        hang_up(wandb);
    } else if (!wandb->is_stalled && clock_seconds() - wandb->sending_since > wandb->timeout) {
        log_warning("wandb is not keeping up; its records wait in memory");
        wandb->is_stalled = true;
    }
}

// Takes the reference to the message.
static void post(Wandb *wandb, json_t *message) {
    char *line = json_dumps(message, JSON_COMPACT);
    if (line)
        text_printf(&wandb->waiting, "%s\n", line);
    free(line);
    json_decref(message);
    attend(wandb);
}

void wandb_open(Wandb *wandb, json_t *opening, double timeout) {
    *wandb = (Wandb){.timeout = timeout};
    Error error;
    if (bridge_start(&wandb->bridge, script, &error)) {
        wandb->values = json_object();
        post(wandb, opening);
        return;
    }
    log_warning(
        "use_wandb needs Python, but %s, so the run goes on without it; " BRIDGE_ADVICE("wandb"),
        error.message);
    json_decref(opening);
}

void wandb_close(Wandb *wandb, bool has_failed) {
    if (!wandb->bridge.process)
        return;
    double deadline = clock_seconds() + wandb->timeout;
    post(wandb, json_pack("{si}", "exit_code", has_failed));
    for (; wandb->bridge.process && clock_seconds() < deadline; attend(wandb))
        poll(&(struct pollfd){wandb->bridge.channel, POLLIN}, 1, NAP_MILLISECONDS);
    if (!wandb->bridge.process)
        return;
    log_warning("wandb has not finished after %s, and is ended; `wandb sync` uploads what it has "
                "stored",
                label_duration(wandb->timeout).text);
    hang_up(wandb);
}

void wandb_add(Wandb *wandb, const char *group, const char *name, double value) {
    if (!wandb->bridge.process)
        return;
    char *key = string_format("%s/%s", group, name);
    json_object_set_new(wandb->values, key, json_measure(value));
    free(key);
}

void wandb_send(Wandb *wandb, int64_t step) {
    if (!wandb->bridge.process)
        return;
    json_t *values = wandb->values;
    wandb->values = json_object();
    post(wandb, json_pack("{sI so}", "step", (json_int_t)step, "values", values));
}
