#include "train/stop_signal.h"

#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>

static atomic_bool received;

static void note_signal(int number) {
    (void)number;
    received = true;
}

void stop_signal_watch(void) {
    struct sigaction action = {.sa_handler = note_signal, .sa_flags = SA_RESTART};
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGUSR1, &action, NULL);
    action.sa_flags |= SA_RESETHAND;
    sigaction(SIGINT, &action, NULL);
}

bool stop_signal_received(void) {
    return received;
}
