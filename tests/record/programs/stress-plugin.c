// A plugin for stress.c.
#include <stdlib.h>

void *plugin_allocate(size_t size) { return malloc(size); }
void plugin_free(void *block) { free(block); }
