// Built under several names, with NAME for the file that it writes.
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

void *volatile plugin_block;

void plugin_work(void) {
    plugin_block = malloc(123);
    int file = open(NAME, O_WRONLY | O_CREAT, 0644);
    if (write(file, "plugin", 6) != 6 || close(file)) abort();
}
