// Preloaded behind the recorder, this sees every allocation too, and unwinds it with libgcc.
// Each new stack is a line of stacks.txt, and its calls and bytes are two words of counts.bin.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <unistd.h>
#include <unwind.h>

enum { MAX_FRAMES = 1024, MAX_STACKS = 1 << 20, PLACES = 1 << 21 };

extern void *__libc_stack_end;

static atomic_flag busy;
static uintptr_t frames[MAX_FRAMES];
static int depth, stacks_file;
static uint64_t stack_count, (*counts)[2];
static struct { uint64_t hash, number; } places[PLACES];
static char line[MAX_FRAMES * 64], *end;

static _Unwind_Reason_Code add_frame(struct _Unwind_Context *context, void *unused) {
    int interrupted;
    uintptr_t pc = _Unwind_GetIPInfo(context, &interrupted);
    if (pc && depth < MAX_FRAMES) frames[depth++] = pc - !interrupted;
    return _URC_NO_REASON;
}

static int print_if_inside(struct dl_phdr_info *module, size_t size, void *pc) {
    uintptr_t address = (uintptr_t)pc - module->dlpi_addr;
    for (const ElfW(Phdr) *part = module->dlpi_phdr; part < module->dlpi_phdr + module->dlpi_phnum; part++) {
        if (part->p_type != PT_LOAD || address - part->p_vaddr >= part->p_memsz) continue;
        if (!strstr(module->dlpi_name, "/libheaplapse-") && !strstr(module->dlpi_name, "/reference"))
            end += sprintf(end, "%lx ", address);
        return 1;
    }
    return 0;
}

static int is_recorded(void) {
    char **stack = __libc_stack_end;
    return !stack[2] || strcmp(stack[2], "record");
}

static void *count(void *block, size_t size) {
    // `record` itself has this preloaded too.
    if (!block || !is_recorded()) return block;
    while (atomic_flag_test_and_set(&busy)) {}
    if (!counts) {
        int file = open("counts.bin", O_RDWR | O_CREAT, 0600);
        if (ftruncate(file, MAX_STACKS * sizeof *counts)) _exit(99);
        counts = mmap(NULL, MAX_STACKS * sizeof *counts, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        stacks_file = open("stacks.txt", O_WRONLY | O_CREAT, 0600);
    }
    depth = 0;
    _Unwind_Backtrace(add_frame, NULL);
    uint64_t hash = 1;
    for (int i = 0; i < depth; i++) hash = (hash ^ frames[i]) * 0x9e3779b97f4a7c15, hash ^= hash >> 29;
    size_t place = hash % PLACES;
    while (places[place].hash && places[place].hash != hash) place = (place + 1) % PLACES;
    if (!places[place].hash) {
        places[place].hash = hash;
        places[place].number = stack_count++;
        end = line;
        for (int i = 0; i < depth; i++) dl_iterate_phdr(print_if_inside, (void *)frames[i]);
        *end++ = '\n';
        if (write(stacks_file, line, end - line) != end - line || stack_count == MAX_STACKS) _exit(99);
    }
    counts[places[place].number][0]++;
    counts[places[place].number][1] += size;
    atomic_flag_clear(&busy);
    return block;
}

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t);

void *malloc(size_t size) { return count(__libc_malloc(size), size); }

static _Unwind_Reason_Code find_caller(struct _Unwind_Context *context, void *module) {
    const char *name = dladdr((void *)_Unwind_GetIP(context), module) ? ((Dl_info *)module)->dli_fname : "";
    return strstr(name, "/libheaplapse-") || strstr(name, "/reference") ? _URC_NO_REASON : _URC_NORMAL_STOP;
}

void *calloc(size_t n, size_t each) {
    // A thread's vector of thread-local blocks has an entry for the recorder, which a plain run lacks.
    Dl_info caller = {0};
    if (each == 2 * sizeof(void *)) _Unwind_Backtrace(find_caller, &caller);
    int is_vector = caller.dli_fbase == (void *)getauxval(AT_BASE);
    return count(__libc_calloc(n, each), (n - is_vector) * each);
}

void *realloc(void *old, size_t size) { return count(__libc_realloc(old, size), size); }
void *memalign(size_t alignment, size_t size) { return count(__libc_memalign(alignment, size), size); }
void *aligned_alloc(size_t alignment, size_t size) { return count(__libc_memalign(alignment, size), size); }

int posix_memalign(void **place, size_t alignment, size_t size) {
    return (*place = count(__libc_memalign(alignment, size), size)) ? 0 : ENOMEM;
}
