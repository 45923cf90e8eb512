#include "launch/launch.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"

#define OUR_MARK "NEOX_LAUNCHED"

static void add(CommandLine *command, const char *word) {
    command->words = memory_resize(command->words, command->count + 2, sizeof *command->words);
    command->words[command->count++] = string_format("%s", word);
    command->words[command->count] = NULL;
}

static void add_mpirun(CommandLine *command, int64_t ranks) {
    // Ranks have threads, so they are not bound to a core. Left loud, mpirun would follow each of
    // our errors with paragraphs of its own.
    const char *const words[] = {"mpirun", "--quiet", "--oversubscribe", "--bind-to", "none"};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        add(command, words[i]);
    if (geteuid() == 0)
        add(command, "--allow-run-as-root");
    char *count = string_format("%" PRId64, ranks);
    add(command, "-n");
    add(command, count);
    free(count);
}

bool launch_prepare(CommandLine *command, int64_t ranks, const char *const *arguments, size_t count,
                    Error *error) {
    *command = (CommandLine){0};
    char *executable = realpath("/proc/self/exe", NULL);
    if (!executable)
        return fail_errno(error, ERROR_RUN, "cannot find this program at /proc/self/exe");
    if (ranks > 1)
        add_mpirun(command, ranks);
    add(command, executable);
    free(executable);
    for (size_t i = 0; i < count; i++) {
        add(command, arguments[i]);
        if (ranks > 1 && strcmp(arguments[i], ":") == 0)
            return fail_input(error, "mpirun would take the argument ':' for its own; write './:'");
    }
    return true;
}

void launch_free(CommandLine *command) {
    for (size_t i = 0; i < command->count; i++)
        free(command->words[i]);
    free(command->words);
    *command = (CommandLine){0};
}

char *launch_describe(const CommandLine *command) {
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,/:@%";
    Text line = {0};
    for (size_t i = 0; i < command->count; i++) {
        const char *word = command->words[i];
        const char *quote = word[0] && !word[strspn(word, plain)] ? "" : "'";
        text_printf(&line, "%s%s", i ? " " : "", quote);
        for (; *word; word++)
            text_printf(&line, *word == '\'' ? "'\\'%c" : "%c", *word);
        text_printf(&line, "%s", quote);
    }
    return line.data;
}

bool launch_started_this_process(void) {
    return getenv(OUR_MARK) != NULL;
}

// mpirun answers SIGINT and SIGTERM by killing the ranks unsaved. So it gets a session of its own,
// out of Ctrl-C's reach, and never sees the SIGTERM that a scheduler sends to every process.
_Noreturn static void become_launcher(const CommandLine *command) {
    log_share_terminal();
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGHUP);
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGTERM);
    sigprocmask(SIG_SETMASK, &blocked, NULL);
    setenv(OUR_MARK, "1", true);
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    execvp(command->words[0], command->words);
    log_error("cannot run %s: %s; install Open MPI (openmpi-bin), or train as one rank",
              command->words[0], strerror(errno));
    _exit(ERROR_INPUT);
}

// mpirun passes SIGUSR1, SIGTSTP and SIGCONT on to the ranks, and answers SIGHUP by ending them.
// Returns false if it came to that.
static bool wait_passing_signals(pid_t launcher, const sigset_t *watched, bool can_save,
                                 int *status) {
    bool ended = false;
    for (int number, interrupts = 0; waitpid(launcher, status, WNOHANG) != launcher;) {
        if (sigwait(watched, &number) != 0 || number == SIGCHLD || ended)
            continue;
        interrupts += number == SIGINT;
        if (number == SIGTSTP) {
            kill(launcher, SIGTSTP);
            raise(SIGSTOP);
            kill(launcher, SIGCONT);
        } else {
            ended = !can_save || interrupts > 1;
            kill(launcher, ended ? SIGHUP : SIGUSR1);
        }
    }
    return !ended;
}

bool launch_run(const CommandLine *command, bool can_save, Error *error) {
    sigset_t watched;
    sigemptyset(&watched);
    const int numbers[] = {SIGINT, SIGTERM, SIGUSR1, SIGTSTP, SIGCHLD};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        sigaddset(&watched, numbers[i]);
    signal(SIGCHLD, SIG_DFL); // if it was inherited as ignored, there would be nothing to wait for
    pthread_sigmask(SIG_BLOCK, &watched, NULL);
    pid_t launcher = fork();
    if (launcher == 0)
        become_launcher(command);
    if (launcher < 0)
        return fail_errno(error, ERROR_RUN, "cannot start %s", command->words[0]);

    int status;
    bool left_to_finish = wait_passing_signals(launcher, &watched, can_save, &status);
    int code = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    if (!left_to_finish && code != 0)
        return fail_run(error, "stopped by a signal, without saving");
    if (code > 128)
        return fail_run(error, "a process of the job was ended by a signal: %s%s",
                        strsignal(code - 128),
                        code - 128 == SIGKILL ? ", perhaps for want of memory" : "");
    if (code > ERROR_STOPPED)
        return fail_run(error, "%s ended with status %d", command->words[0], code);
    *error = (Error){code};
    return code == 0;
}
