// What the JDK keeps from a program about its own process.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "torchstore.h"

long ts_set_variable(const char *name, const char *value) {
  return CHECKED(value ? setenv(name, value, 1) : unsetenv(name));
}

long ts_exit(long status) { _exit(status); }

long ts_describe(long error) { return (long)strerror(error); }
