#include "launch/supervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/affinity.h"
#include "base/log.h"
#include "base/stop_signals.h"
#include "base/text.h"
#include "comm/job.h"
#include "launch/launchers.h"

// A quiet launcher's ranks are on this machine. This variable names the process that waits for
// them. They report to it with a signal that is queued, and carries 0 or a status of failure.
#define WAITER "NEOX_WAITING_PID"
#define REPORT SIGRTMIN

// Time is counted in naps, so a job that is suspended as a whole has not been silent.
enum {
    NAPS_PER_SECOND = 10,
    NAPS_BETWEEN_REPEATS = 2 * NAPS_PER_SECOND,
    NAPS_FOR_RANKS = 2 * NAPS_PER_SECOND, // beyond the timeout, so that their watchdogs speak first
    NAPS_TO_END = 5 * NAPS_PER_SECOND,    // for a job that is ending, before force is used
};

static bool report(int status) {
    const char *waiter = getenv(WAITER);
    pid_t pid = waiter ? (pid_t)strtol(waiter, NULL, 10) : 0;
    return pid > 0 && sigqueue(pid, REPORT, (union sigval){.sival_int = status}) == 0;
}

void supervisor_report_start(void) {
    report(0);
}

int supervisor_report_status(int status) {
    return status && job()->size > 1 && report(status) ? 0 : status;
}

static volatile sig_atomic_t ranks_have_started, reported_status;

static void receive_report(int number, siginfo_t *sent, void *context) {
    (void)number, (void)context;
    ranks_have_started = true;
    if (sent->si_value.sival_int)
        reported_status = sent->si_value.sival_int;
}

static void listen_for_reports(void) {
    ranks_have_started = reported_status = 0;
    struct sigaction action = {.sa_sigaction = receive_report, .sa_flags = SA_SIGINFO};
    sigaction(REPORT, &action, NULL);
    sigaddset(&action.sa_mask, REPORT);
    pthread_sigmask(SIG_UNBLOCK, &action.sa_mask, NULL); // if it was inherited as blocked
}

static bool fail_unstarted(const CommandLine *command, Error *error) {
    CommandLine loud = {0};
    for (size_t i = 0; i < command->count; i++)
        if (i == 0 || i > command->quiet_words)
            command_add(&loud, "%s", command->words[i]);
    char *line = launch_describe(&loud);
    error_set(error, ERROR_RUN, "%s could not start the ranks; to see its reasons, run\n  %s",
              command->words[0], line);
    free(line);
    launch_free(&loud);
    return false;
}

// A launcher will not read a terminal from outside its session, so a process that stays inside
// copies the input to a pipe.
static int relay_input(void) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return STDIN_FILENO;
    if (fork() != 0)
        return ends[0];
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    close(ends[0]);
    char bytes[4096];
    for (ssize_t count; (count = read(STDIN_FILENO, bytes, sizeof bytes)) > 0;)
        if (write(ends[1], bytes, count) != count)
            break;
    _exit(0);
}

// mpirun answers SIGINT and SIGTERM by killing the ranks unsaved. So it gets a session of its own,
// out of Ctrl-C's reach, and never sees the SIGTERM that a scheduler sends to every process. While
// the ranks save, it must also outlive a closed pipe.
static void shield_launcher(bool can_save) {
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGTERM);
    if (can_save) {
        sigaddset(&blocked, SIGPIPE);
        sigaddset(&blocked, SIGXCPU);
    }
    signal(SIGUSR1, SIG_IGN); // until it is ready to pass that on
    sigprocmask(SIG_SETMASK, &blocked, NULL);
}

// A rank keeps the stop signals blocked, and so finds any that came while it was starting.
_Noreturn static void become_child(const CommandLine *command, bool can_save, int output) {
    affinity_leave_place();
    log_share_terminal();
    int input = command->passes_input ? relay_input() : open("/dev/null", O_RDONLY | O_CLOEXEC);
    setsid();
    prctl(PR_SET_PDEATHSIG, command->is_rank ? SIGTERM : SIGHUP);
    if (!command->is_rank)
        shield_launcher(can_save);
    char number[24];
    snprintf(number, sizeof number, "%" PRId64, hosts_count_ranks(command->hosts));
    setenv(JOB_MARK, number, true);
    snprintf(number, sizeof number, "%d", (int)getppid());
    if (command->quiet_words)
        setenv(WAITER, number, true);
    dup2(input, STDIN_FILENO);
    dup2(output, STDOUT_FILENO);
    execvp(command->words[0], command->words);
    log_error("cannot run %s: %s; %s", command->words[0], strerror(errno), command->remedy);
    _exit(ERROR_INPUT);
}

typedef struct {
    pid_t pid;
    bool is_rank, can_save;
    int64_t naps;

    bool is_stopping, is_cut_short; // asked to save and stop; ended without saving
    int interrupts;

    int64_t deadline; // in naps, or 0 for none
    bool is_overdue;  // it has been told to end, and is killed at the deadline

    Attempt *attempt; // the rest is for one of those
    int output;
    Text line;
} Child;

// mpirun and srun pass SIGUSR1 on to the ranks, and answer SIGHUP by ending them.
static void pass_signal(Child *child, int number) {
    if (number == SIGTSTP) {
        kill(child->pid, child->is_rank ? SIGSTOP : SIGTSTP);
        raise(SIGSTOP);
        kill(child->pid, SIGCONT);
        return;
    }
    child->interrupts += number == SIGINT;
    child->is_stopping = true;
    child->is_cut_short = !child->can_save || child->interrupts > 1;
    if (child->is_cut_short) {
        child->is_overdue = true;
        child->deadline = child->naps + NAPS_TO_END;
    }
    if (child->is_rank)
        kill(child->pid, child->is_cut_short ? SIGKILL : SIGTERM);
    else
        kill(child->pid, child->is_cut_short ? SIGHUP : SIGUSR1);
}

static void take_line(Child *child) {
    Attempt *attempt = child->attempt;
    bool had_timed_out = attempt->news.has_timed_out;
    if (!heartbeat_read(child->line.data, &attempt->news)) {
        fwrite(child->line.data, 1, child->line.length, stdout);
        fflush(stdout);
    } else if (!had_timed_out && !child->is_overdue) {
        int64_t allowed = (int64_t)(attempt->timeout * NAPS_PER_SECOND) + NAPS_FOR_RANKS;
        child->deadline = child->naps + (attempt->news.has_timed_out ? NAPS_TO_END : allowed);
    }
    text_free(&child->line);
}

static void read_output(Child *child) {
    char bytes[4096];
    for (ssize_t count; (count = read(child->output, bytes, sizeof bytes)) > 0;) {
        for (ssize_t i = 0; i < count; i++) {
            text_append(&child->line, &bytes[i], 1);
            if (bytes[i] == '\n')
                take_line(child);
        }
    }
}

// A launcher is asked first, since only it can reach the ranks. It may be waiting for a lost host.
static void end_overdue(Child *child) {
    bool by_force = child->is_rank || child->is_overdue;
    if (!child->is_overdue)
        child->attempt->froze = !child->attempt->news.has_ended;
    child->is_overdue = true;
    child->deadline = child->naps + NAPS_TO_END;
    kill(-child->pid, by_force ? SIGKILL : SIGHUP);
    kill(-child->pid, SIGCONT);
}

// SIGUSR1 is lost while a launcher has no ranks yet, so it is repeated.
static void end_nap(Child *child) {
    child->naps++;
    if (child->is_stopping && !child->is_cut_short && child->naps % NAPS_BETWEEN_REPEATS == 0)
        kill(child->pid, SIGUSR1);
    if (child->attempt)
        read_output(child);
    if (child->naps == child->deadline)
        end_overdue(child);
}

// Returns its exit status, as a shell gives it.
static int wait_for(Child *child, const sigset_t *watched) {
    const struct timespec nap = {0, 1000 * 1000 * 1000 / NAPS_PER_SECOND};
    int status;
    while (waitpid(child->pid, &status, WNOHANG) != child->pid) {
        int number = sigtimedwait(watched, NULL, &nap);
        if (number < 0)
            end_nap(child);
        else if (number != SIGCHLD && !child->is_cut_short)
            pass_signal(child, number);
    }
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

// The ranks' own word on how they ended counts for more than their launcher's.
static int conclude_attempt(Child *child, int code) {
    Attempt *attempt = child->attempt;
    read_output(child);
    close(child->output);
    text_free(&child->line);
    attempt->was_signalled = child->is_stopping;
    // The others may also time out on a rank that was killed. SIGALRM is the watchdog's own.
    bool was_killed = code > 128 && code - 128 < NSIG && code - 128 != SIGALRM;
    attempt->froze |= attempt->news.has_timed_out && !was_killed;
    attempt->news.has_ended &= !attempt->froze;
    return attempt->news.has_ended ? attempt->news.status : code;
}

static bool explain(const CommandLine *command, const Child *child, int code, Error *error) {
    if (child->is_cut_short && code != 0)
        return fail_run(error, "stopped by a signal, without saving");
    if (child->attempt && child->attempt->froze)
        return fail_run(error, "a rank was frozen or cut off for distributed_timeout, %g s",
                        child->attempt->timeout);
    // Only a rank that has barely begun can die of it.
    if (child->can_save && code == 128 + SIGUSR1) {
        error_set(error, ERROR_STOPPED,
                  "stopped by a signal while starting; the same command resumes the run");
        return false;
    }
    if (code > 128 && code - 128 < NSIG)
        return fail_run(error, "a process of the job was ended by a signal: %s%s",
                        strsignal(code - 128),
                        code - 128 == SIGKILL ? ", perhaps for want of memory" : "");
    if (code != 0 && code != ERROR_INPUT && code != ERROR_STOPPED && command->quiet_words &&
        !ranks_have_started)
        return fail_unstarted(command, error);
    if (code > ERROR_STOPPED)
        return fail_run(error, "%s ended with status %d", command->words[0], code);
    *error = (Error){code};
    return code == 0;
}

static bool start(Child *child, const CommandLine *command, Error *error) {
    int ends[2] = {-1, STDOUT_FILENO};
    if (child->attempt && pipe2(ends, O_CLOEXEC) != 0)
        return fail_errno(error, ERROR_RUN, "cannot make a pipe to watch the job through");
    child->pid = fork();
    if (child->pid == 0)
        become_child(command, child->can_save, ends[1]);
    if (child->pid < 0)
        return fail_errno(error, ERROR_RUN, "cannot start %s", command->words[0]);
    if (child->attempt) {
        close(ends[1]);
        child->output = ends[0];
        fcntl(child->output, F_SETFL, O_NONBLOCK);
    }
    return true;
}

bool supervisor_run(const CommandLine *command, bool can_save, Attempt *attempt, Error *error) {
    static bool watches_pipe;
    sigset_t watched = stop_signals();
    sigaddset(&watched, SIGTSTP);
    sigaddset(&watched, SIGCHLD);
    signal(SIGCHLD, SIG_DFL); // if it was inherited as ignored, there would be nothing to wait for
    pthread_sigmask(SIG_BLOCK, &watched, NULL);
    listen_for_reports();
    Child child = {.is_rank = command->is_rank, .can_save = can_save, .attempt = attempt};
    if (!start(&child, command, error))
        return false;
    if (can_save && !watches_pipe && !stop_signals_watch_pipe(error))
        log_warning("a closed pipe will not stop the run: %s", error->message);
    watches_pipe = can_save;

    int code = wait_for(&child, &watched);
    code = code ? code : reported_status;
    return explain(command, &child, attempt ? conclude_attempt(&child, code) : code, error);
}

bool supervisor_is_signalled(void) {
    sigset_t pending, stops = stop_signals();
    sigpending(&pending);
    sigandset(&pending, &pending, &stops);
    return !sigisemptyset(&pending);
}
