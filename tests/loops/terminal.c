// Runs a command with a terminal as its stdin and stderr, and copies what that shows to stderr.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int master = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    struct winsize size = {.ws_row = 40, .ws_col = 160};
    if (argc < 2 || master < 0 || unlockpt(master) || ioctl(master, TIOCSWINSZ, &size)) return 125;
    int terminal = open(ptsname(master), O_RDWR | O_NOCTTY | O_CLOEXEC);
    pid_t child = terminal < 0 ? -1 : fork();
    if (child < 0) return 125;
    if (child == 0) {
        dup2(terminal, STDIN_FILENO);
        dup2(terminal, STDERR_FILENO);
        execv(argv[1], argv + 1);
        _exit(127);
    }
    close(terminal);
    char shown[4096];
    ssize_t length;
    while ((length = read(master, shown, sizeof shown)) > 0)
        if (write(STDERR_FILENO, shown, length) != length) return 125;
    int status;
    return waitpid(child, &status, 0) == child && WIFEXITED(status) ? WEXITSTATUS(status) : 125;
}
