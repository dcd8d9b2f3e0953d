// An attempt prints one line: its name, and 0 for success or else the error number.
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { KILLED = 255 };

// Each runs in a process of its own, since seccomp may answer with a signal.
#define ATTEMPT(name, succeeds) \
    do { \
        pid_t pid = fork(); \
        if (pid == 0) _exit((errno = 0, (succeeds)) ? 0 : errno ? errno : ENODATA); \
        report(name, pid); \
    } while (0)

static void report(const char *name, pid_t pid) {
    int status;
    if (pid < 0 || waitpid(pid, &status, 0) < 0) exit(1);
    dprintf(1, "%s %d\n", name, WIFEXITED(status) ? WEXITSTATUS(status) : KILLED);
}

static char *join(const char *folder, const char *name) {
    char *path;
    return asprintf(&path, "%s/%s", folder, name) < 0 ? NULL : path;
}
