// Calls toy-allocator.c, wherever that is. Usage: toy-user SCENE [PLUGIN]
#include "common.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>

static void forbid_making_code(void) {
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mprotect, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, PROT_EXEC, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){6, filter}) == 0);
}

NAMED void by_malloc(void) { free(malloc(50)); }

int main(int argc, char **argv) {
    const char *function = "toy_calls";
    SCENE("hides") function = "toy_hides_frees";
    SCENE("inlines") function = "toy_inlines";
    SCENE("destroys") function = "toy_destroys";
    SCENE("forbids") forbid_making_code();
    SCENE("waits") mark("ready"), await_mark("go");
    int flags = RTLD_NOW;
    SCENE("deep") flags |= RTLD_DEEPBIND;
    void *module = dlopen(argc > 2 ? argv[2] : NULL, flags);
    CHECK(module);
    SCENE("reloads") REPEAT(100) CHECK(dlclose(module) == 0 && (module = dlopen(argv[2], flags)));
    SCENE("forks") if (fork() != 0) return wait(NULL) < 0;
    ((void (*)(void))dlsym(module, function))();
    by_malloc();
    mark("done");
    return 0;
}
