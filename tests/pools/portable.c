/* C89 and C++ alike. With PART, it is a further translation unit, library or plugin, which calls nothing else. */
#include "heaplapse.h"

#ifdef __cplusplus
extern "C" {
#endif

#ifdef PART

static char pool[64];

void PART(void);
void PART(void) {
    heaplapse_alloc(pool, SIZE);
}

#ifdef PLUGIN
__attribute__((constructor)) static void on_load(void) {
    heaplapse_alloc(pool + 32, 16);
}
#endif

#else

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

void in_unit(void);
void in_library(void);

int main(void) {
    char *pool = (char *)malloc(4096);
    void *found;
    void (*in_plugin)(void);
    heaplapse_mark("begun");
    heaplapse_alloc(pool, 1);
    heaplapse_alloc(pool + 8, 100);
    heaplapse_free(pool + 8);
    in_unit();
    in_library();
    heaplapse_mark("loading");
    found = dlsym(dlopen("./plugin.so", RTLD_NOW), "in_plugin");
    memcpy(&in_plugin, &found, sizeof found);
    heaplapse_mark("loaded");
    in_plugin();
    heaplapse_mark("done");
    return 0;
}

#endif

#ifdef __cplusplus
}
#endif
