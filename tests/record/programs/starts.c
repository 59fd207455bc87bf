// Starts `./tree leaf` or another program, in the way that the first argument names.
#include "common.h"
#include <spawn.h>

#ifdef WRAPPER
#include <stdarg.h>

#define SAY() dprintf(1, "wrapped %s\n", __func__)
#define NEXT(name) ((int (*)(const char *, char *const *))dlsym(RTLD_NEXT, name))
#define WITH_LIST(name, next) \
    int name(const char *file, const char *first, ...) { \
        char *words[32] = {(char *)first}; \
        va_list rest; \
        va_start(rest, first); \
        for (int at = 0; words[at]; at++) words[at + 1] = va_arg(rest, char *); \
        SAY(); \
        return NEXT(next)(file, words); \
    }

int execv(const char *file, char *const *words) { return SAY(), NEXT("execv")(file, words); }
int execvp(const char *file, char *const *words) { return SAY(), NEXT("execvp")(file, words); }
WITH_LIST(execl, "execv")
WITH_LIST(execlp, "execvp")

#else
typedef int Spawn(int *, const char *, const posix_spawn_file_actions_t *, const posix_spawnattr_t *, char *const *,
                  char *const *);
__attribute__((weak)) Spawn pidfd_spawn, pidfd_spawnp;
#pragma weak close_range
#pragma weak closefrom
extern int close_range();
extern void closefrom();

static int spawns(Spawn *spawn, char **words) {
    int pidfd, status;
    CHECK(spawn(&pidfd, words[0], NULL, NULL, words, environ) == 0 && wait(&status) > 0);
    return WEXITSTATUS(status);
}

int main(int argc, char **argv) {
    SCENE("asks") {
        printf("%d%d%d ", !!pidfd_spawn, !!pidfd_spawnp, !!dlsym(RTLD_DEFAULT, "pidfd_spawn"));
        printf("%d%d%d\n", !!close_range, !!closefrom, !!dlsym(RTLD_DEFAULT, "execveat"));
        return 0;
    }
    char *program = argv[2], *words[] = {program, "leaf", NULL};
    if (argc > 3 && strcmp(argv[3], "cleared") == 0) clearenv();
    if (argc > 3 && strcmp(argv[3], "waits") == 0) mark("ready"), await_mark("go");
    SCENE("execv") execv(program, words);
    SCENE("execvp") execvp(program, words);
    SCENE("execl") execl(program, program, "leaf", "1", "2", "3", "4", "5", "6", "leaf", NULL);
    SCENE("execlp") execlp(program, program, "leaf", NULL);
    SCENE("execle") execle(program, program, "leaf", "1", "2", "3", "4", "leaf", NULL, environ);
    SCENE("syscall") syscall(SYS_execve, program, words, environ);
    SCENE("syscall-at") syscall(SYS_execveat, open(program, O_RDONLY), "", words, environ, AT_EMPTY_PATH);
    SCENE("system") return system("./tree leaf");
    SCENE("popen") return pclose(popen("./tree leaf", "r"));
    SCENE("pidfd_spawn") return spawns(pidfd_spawn, words);
    SCENE("pidfd_spawnp") return spawns(pidfd_spawnp, words);
    SCENE("looked-up") return spawns(dlsym(RTLD_DEFAULT, "pidfd_spawn"), words);
    return 97;
}
#endif
