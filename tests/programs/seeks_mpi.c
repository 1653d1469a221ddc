// Has no MPI, and looks for one as some libraries do.
#include <dlfcn.h>
#include <stdio.h>

int main(void) {
    const char *error = dlerror();
    printf("%s %p %p\n", error, dlsym(RTLD_DEFAULT, "MPI_Initialized"), dlsym(RTLD_DEFAULT, "MPI_Comm_rank"));
}
