/* The workload of every test. Its arguments are a row of steps; it never lives longer than a minute. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

static char buffer[65536];

static void exit_with_signal(int signal) { _exit(signal); }

static void outcome(int result) { puts(result < 0 ? strerror(errno) : "ok"); }

int main(int count, char **word) {
    alarm(60);
    for (char **end = word++ + count; word < end; fflush(stdout)) {
        const char *step = *word++;
#define IS(name) (strcmp(step, name) == 0)
        if (IS("say")) fputs(*word++, stdout);
        else if (IS("warn")) fputs(*word++, stderr);
        else if (IS("exit")) return atoi(*word);
        else if (IS("pause")) pause();
        else if (IS("trap")) signal(atoi(*word++), exit_with_signal);
        else if (IS("pid")) printf("%d\n", getpid());
        else if (IS("env")) puts(getenv(*word++) ?: "unset");
        else if (IS("pwd")) puts(getcwd(buffer, sizeof buffer));
        else if (IS("create")) outcome(open(*word++, O_WRONLY | O_CREAT, 0644));
        else if (IS("await")) {
            for (const char *path = *word++; access(path, F_OK) != 0;) usleep(2000);
        } else if (IS("cat")) {
            int file = open(*word++, O_RDONLY);
            if (file < 0) outcome(file);
            for (ssize_t length; (length = read(file, buffer, sizeof buffer)) > 0;) fwrite(buffer, 1, length, stdout);
        } else if (IS("link")) {
            printf("%.*s\n", (int)readlink(*word++, buffer, sizeof buffer), buffer);
        } else if (IS("fds")) {
            for (int fd = 0; fd < 1024; fd++)
                if (fcntl(fd, F_GETFD) >= 0) printf("%d ", fd);
        } else if (IS("device")) {
            /* Makes and opens a memory device with this minor number. */
            snprintf(buffer, sizeof buffer, "/dev/made-%s", *word);
            outcome(mknod(buffer, S_IFCHR | 0600, makedev(1, atoi(*word++))));
            outcome(open(buffer, O_RDONLY));
        } else if (IS("flood")) {
            memset(buffer, 'x', sizeof buffer);
            for (int left = atoi(*word++) * 16; left > 0; left--) fwrite(buffer, 1, sizeof buffer, stdout);
        } else if (IS("hog")) {
            char *volatile memory;
            for (int mebibytes = 0; mebibytes < 256; mebibytes++) memset(memory = malloc(1 << 20), 1, 1 << 20);
        } else if (IS("daemon")) {
            if (fork() == 0) {
                setsid();
                if (fork() == 0) alarm(60), pause();
                _exit(0);
            }
        } else return 99;
    }
    return 0;
}
