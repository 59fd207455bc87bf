/* A SPANK plugin that does to a task what others do: it enters a container as Pyxis does, or puts words
 * before the command. The container's root is the folder that --container-image names, and the script
 * ./mount-image fills it. */
#define _GNU_SOURCE
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

const char plugin_name[] = "other", plugin_type[] = "spank";
const unsigned plugin_version = SLURM_VERSION_NUMBER, spank_plugin_version = 1;

struct spank_option {
    const char *name, *value_name, *help;
    int has_value, id;
    int (*callback)(int, const char *, int);
};
int spank_option_register(void *, struct spank_option *);
int spank_prepend_task_argv(void *, int, const char **) __attribute__((weak));

enum { IMAGE, WRAP };
static int given[2];

static int note(int id, const char *value, int remote) {
    given[id] = 1;
    return value ? setenv("IMAGE", value, 1) : 0;
}

int slurm_spank_init(void *spank, int count, char **words) {
    struct spank_option image = {"container-image", "FOLDER", "", 1, IMAGE, note};
    struct spank_option wrap = {"wrap-task", NULL, "", 0, WRAP, note};
    return spank_option_register(spank, &image) || spank_option_register(spank, &wrap);
}

static int write_to(const char *path, const char *format, int number) {
    FILE *file = fopen(path, "w");
    return !file || fprintf(file, format, number) < 0 || fclose(file);
}

static int enter_container(void) {
    int user = getuid(), group = getgid();
    char here[4096];
    return !getcwd(here, sizeof here) || prctl(PR_SET_DUMPABLE, 1) || unshare(CLONE_NEWUSER | CLONE_NEWNS) ||
           write_to("/proc/self/setgroups", "deny", 0) || write_to("/proc/self/uid_map", "0 %d 1", user) ||
           write_to("/proc/self/gid_map", "0 %d 1", group) || system("exec /bin/sh ./mount-image \"$IMAGE\"") ||
           chroot(getenv("IMAGE")) || chdir(here);
}

int slurm_spank_task_init(void *spank, int count, char **words) {
    if (given[IMAGE] && enter_container()) {
        perror("cannot enter the container");
        return -1;
    }
    return given[WRAP] ? spank_prepend_task_argv(spank, 2, (const char *[]){"/usr/bin/env", "WRAPPED=yes"}) : 0;
}
