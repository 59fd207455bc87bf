// Loads the library that it is given, runs an interpreter twice, unloads it, and does all that again.
// The script in each life keeps one object, whose size says which life it is.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

static void *library;
#define CALL(result, name, ...) ((result(*)())dlsym(library, name))(__VA_ARGS__)

static void run(const char *function, int size) {
  char script[200];
  snprintf(script, sizeof script, "def %s():\n  return [bytes(%d) for _ in range(1000)]\nkept = %s()\n", function, size, function);
  if (CALL(int, "PyRun_SimpleStringFlags", script, NULL)) exit(1);
}

void *between_scripts(void) { return malloc(12345); }

int main(int count, char **arguments) {
  for (int life = 0; life < 4; life++) {
    if (life % 2 == 0 && !(library = dlopen(arguments[1], RTLD_NOW | RTLD_LOCAL))) return puts(dlerror());
    CALL(void, "Py_InitializeEx", 0);
    char function[20];
    snprintf(function, sizeof function, "life%d", life);
    run(function, 100 + life);
    between_scripts();
    if (life == 0) {
      void *first = CALL(void *, "PyThreadState_Get");
      void *second = CALL(void *, "Py_NewInterpreter");
      run("in_subinterpreter", 200);
      CALL(void, "Py_EndInterpreter", second);
      CALL(void *, "PyThreadState_Swap", first);
    }
    if (CALL(int, "Py_FinalizeEx")) return 2;
    if (life % 2 == 1) dlclose(library);
    between_scripts();
  }
  return 0;
}
